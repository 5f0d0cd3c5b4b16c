// Runs C++ work without the GIL, and lets Ctrl-C stop it.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

#include "tt_tensor/native/parallel.hpp"

namespace tt_tensor {

// Once Python is exiting, it ends a daemon thread that asks for the GIL by unwinding its stack, which aborts the
// process at the first destructor or unjoined thread. Such a thread sleeps here instead, as from Python 3.14 on.
inline void take_gil(PyThreadState* state) {
  struct SleepIfUnwound {
    bool returned = false;
    ~SleepIfUnwound() {
      while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.returned = true;
}

// Use this in place of pybind11's `gil_scoped_release`, which aborts in that way.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() { take_gil(state_); }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

// Calls `job(workers)`, which hands `workers` to `parallel_for`. Raises what a signal handler raised meanwhile.
template <class Job>
void run_interruptibly(std::size_t threads, const Job& job) {
  using Clock = std::chrono::steady_clock;
  // Taking the GIL can mean waiting for another Python thread, so look seldom.
  constexpr auto interval = std::chrono::milliseconds(50);
  auto due = Clock::now() + interval;
  bool interrupted = false;

  PyThreadState* const state = PyEval_SaveThread();
  const auto cancelled = [&] {
    if (!interrupted && Clock::now() >= due) {
      take_gil(state);
      interrupted = PyErr_CheckSignals() != 0;
      PyEval_SaveThread();
      due = Clock::now() + interval;
    }
    return interrupted;
  };
  std::exception_ptr failure;
  try {
    job(Workers{threads, std::cref(cancelled)});
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  take_gil(state);
  if (interrupted) throw pybind11::error_already_set();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tt_tensor
