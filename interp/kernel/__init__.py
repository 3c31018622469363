"""The C++ kernels that speed up training and analysis on a CPU, and the code that compiles them."""
