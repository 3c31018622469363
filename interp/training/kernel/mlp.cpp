// Loss and gradients of a ReLU multilayer perceptron with FEATURES inputs and layers D_MLP wide.
#include "loss.h"

namespace {

constexpr int TILE = 256;

// The first field of `_Shape` in cpu_engine.py.
struct Shape {
  int64_t layers;
};

class Model {
 public:
  Model(Parameter next, Shape shape) : start_(next), hidden_(shape.layers) {
    first_ = decltype(first_)(next);
    for (int l = 1; l < shape.layers; l++) middle_.emplace_back(next);
    last_ = decltype(last_)(next);
    size_ = next.value - start_.value;
  }

  double run(const Call& call) {
    if (!call.outputs) {
      std::fill_n(start_.gradient, size_, 0.0f);
      for (auto& layer : middle_) layer.flip();
      last_.flip();
    }
    double loss = 0;
    for (int first = 0; first < call.count; first += TILE)
      loss += run_tile(call, call.chosen + first, std::min<int>(TILE, call.count - first));
    return loss;
  }

 private:
  double run_tile(const Call& call, const int64_t* examples, int n) {
    const Rows x = inputs_.rows(n), logits = logits_.rows(n);
    for (int i = 0; i < n; i++)
      std::copy_n(static_cast<const float*>(call.inputs) + examples[i] * FEATURES, FEATURES, x[i]);
    for (size_t l = 0; l < hidden_.size(); l++) {
      const Rows hidden = hidden_[l].rows(n);
      if (l) middle_[l - 1].forward(hidden, hidden_[l - 1], n);
      else first_.forward(hidden, x, n);
      relu(hidden.data, n * hidden.stride);
    }
    last_.forward(logits, hidden_.back(), n);
    const double loss = score<OUTPUTS>(logits, call, examples, n);
    if (call.outputs) return loss;

    Rows d = d_[0].rows(n), spare = d_[1].rows(n);
    last_.learn(hidden_.back(), logits, n);
    last_.backward(d, logits, n);
    for (int l = hidden_.size() - 1; l >= 0; l--) {
      relu_backward(d.data, hidden_[l][0], n * d.stride);
      if (l == 0) break;
      middle_[l - 1].learn(hidden_[l - 1], d, n);
      middle_[l - 1].backward(spare, d, n);
      std::swap(d, spare);
    }
    first_.learn(x, d, n);
    return loss;
  }

  Parameter start_;
  size_t size_;
  Linear<FEATURES, D_MLP> first_;
  std::vector<Linear<D_MLP, D_MLP>> middle_;
  Linear<D_MLP, OUTPUTS> last_;
  Matrix<FEATURES> inputs_;
  std::vector<Matrix<D_MLP>> hidden_;
  Matrix<D_MLP> d_[2];
  Matrix<OUTPUTS> logits_;
};

}  // namespace

#include "exports.h"
