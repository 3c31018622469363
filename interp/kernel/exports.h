// The C interface that cpu_engine.py calls. Include it after defining `Model`.
// No exception may cross into Python: a failed allocation gives a null model or a loss of -1.
extern "C" {

void* model_create(float* weights, float* gradient, const Shape* shape) try {
  return new Model(weights, gradient, *shape);
} catch (const std::exception&) {
  return nullptr;
}

double model_run(void* model, const Call* call) try {
  return static_cast<Model*>(model)->run(*call);
} catch (const std::exception&) {
  return -1;
}

void model_destroy(void* model) { delete static_cast<Model*>(model); }
}
