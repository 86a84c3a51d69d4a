"""ctypes bindings for the tests and the benchmarks. They are private, and no part of the library's API."""
