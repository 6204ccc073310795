// Just enough of CUDA for g++ to compile the .cu files unchanged and run them.
//
// Blocks run one after another. Each thread is a fiber, which yields at barriers and shuffles.
// Schedule 0 takes threads in turn. Schedules 1 and 2 run one warp as far as it can go before the
// next starts, first to last or last to first, which exposes a missing __syncthreads().
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __noinline__
#define __shared__ static
#define __CUDA_ARCH__ 900
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using std::exp2;
using std::fabs;
using std::fma;
using std::fmax;
using std::tanh;

static struct { unsigned x; } threadIdx, blockIdx, blockDim;

namespace emulator {

enum Status { OK, DEADLOCK, WRONG_COUNT, WRONG_TYPE };
constexpr int MOST_THREADS = 1024, STACK = 1 << 15;

// Threads pass once all have arrived. One that has returned never arrives, so a barrier that only
// some threads reach is a deadlock.
struct Barrier {
    unsigned arrived, generation;
};

struct Fiber {
    jmp_buf resume;
    bool started, running;
    Barrier* waits_at;
    unsigned waits_for;
};

static Fiber fibers[MOST_THREADS];
static Barrier block_barrier, warp_barriers[MOST_THREADS / 32];
static unsigned long long exchange[2][MOST_THREADS];
static unsigned votes_cast[MOST_THREADS];
static bool votes[3];
static jmp_buf scheduler;
static std::function<void()> body;

static void __attribute__((noinline)) yield() {
    if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void wait(Barrier& barrier, unsigned threads) {
    fibers[threadIdx.x].waits_at = &barrier;
    fibers[threadIdx.x].waits_for = barrier.generation;
    if (++barrier.arrived == threads) barrier.arrived = 0, ++barrier.generation;
    yield();
}

static void fiber_main() {
    for (;;) {
        body();
        fibers[threadIdx.x].running = false;
        yield();
    }
}

// Run a thread until it yields. Returns false if it cannot run.
static bool __attribute__((noinline)) advance(unsigned thread) {
    static std::unique_ptr<char[]> stacks(new char[MOST_THREADS * STACK]);
    static ucontext_t context;
    Fiber& fiber = fibers[thread];
    if (!fiber.running || (fiber.waits_at && fiber.waits_at->generation == fiber.waits_for))
        return false;
    fiber.waits_at = nullptr;
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return true;
    if (fiber.started) _longjmp(fiber.resume, 1);
    fiber.started = true;
    getcontext(&context);
    context.uc_stack = {stacks.get() + thread * STACK, 0, STACK};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
    return true;
}

static Status run_block(int schedule) {
    const unsigned threads = blockDim.x, warps = threads / 32;
    for (unsigned t = 0; t < threads; ++t) fibers[t].running = true, fibers[t].waits_at = nullptr;
    std::fill_n(votes_cast, threads, 0), votes[0] = false;
    for (bool moved = true; moved;) {
        moved = false;
        for (unsigned turn = 0; turn < warps; ++turn) {
            const unsigned warp = schedule == 2 ? warps - 1 - turn : turn;
            for (bool again = true; again;) {
                again = false;
                for (unsigned lane = 0; lane < 32; ++lane) again |= advance(32 * warp + lane);
                moved |= again;
                again &= schedule != 0;
            }
        }
    }
    for (unsigned t = 0; t < threads; ++t)
        if (fibers[t].running) {
            std::memset(fibers, 0, sizeof fibers);
            std::memset(warp_barriers, 0, sizeof warp_barriers);
            block_barrier = {};
            return DEADLOCK;
        }
    return OK;
}

// Every lane's value, once all 32 have given one.
template <typename T> const unsigned long long* share(T value) {
    Barrier& barrier = warp_barriers[threadIdx.x / 32];
    unsigned long long* board = exchange[barrier.generation % 2];
    board[threadIdx.x] = 0;
    std::memcpy(board + threadIdx.x, &value, sizeof value);
    wait(barrier, 32);
    return board + threadIdx.x / 32 * 32;
}

template <typename T> T unpack(const void* bytes) {
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

// As in struct.pack: what a parameter must be given as.
template <typename T> constexpr char code() {
    if (std::is_pointer_v<T>) return 'P';
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 'f' : 'd';
    return sizeof(T) == 4 ? 'i' : 'q';
}

template <typename... Parameters, size_t... At>
Status bind(void (*kernel)(Parameters...), const char* codes, const char* slots,
            std::index_sequence<At...>) {
    if (std::strlen(codes) != sizeof...(At)) return WRONG_COUNT;
    if (((codes[At] != code<Parameters>()) || ...)) return WRONG_TYPE;
    body = [=] { kernel(unpack<Parameters>(slots + 8 * At)...); };
    return OK;
}

// Each argument has an eight-byte slot.
template <typename... Parameters>
Status launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, int schedule,
              const char* codes, const char* slots) {
    Status status = emulator::bind(kernel, codes, slots, std::index_sequence_for<Parameters...>{});
    blockDim.x = threads;
    for (unsigned turn = 0; turn < blocks && status == OK; ++turn) {
        blockIdx.x = schedule == 2 ? blocks - 1 - turn : turn;
        status = run_block(schedule);
    }
    return status;
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait(emulator::block_barrier, blockDim.x); }

// Three flags take turns, so that the next can be cleared while the last is still being read.
inline int __syncthreads_or(int condition) {
    const unsigned turn = emulator::votes_cast[threadIdx.x]++;
    emulator::votes[(turn + 1) % 3] = false;
    emulator::votes[turn % 3] |= condition != 0;
    __syncthreads();
    return emulator::votes[turn % 3];
}

template <typename T> T __reduce_min_sync(unsigned, T value) {
    const unsigned long long* lanes = emulator::share(value);
    for (int lane = 0; lane < 32; ++lane) value = std::min(value, emulator::unpack<T>(lanes + lane));
    return value;
}

template <typename T> T __shfl_xor_sync(unsigned, T value, int gap) {
    const unsigned long long* lanes = emulator::share(value);
    return emulator::unpack<T>(lanes + ((threadIdx.x % 32) ^ gap));
}

inline unsigned __ballot_sync(unsigned, bool condition) {
    const unsigned long long* lanes = emulator::share(condition);
    unsigned votes = 0;
    for (int lane = 0; lane < 32; ++lane) votes |= unsigned(lanes[lane]) << lane;
    return votes;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline double __longlong_as_double(long long bits) { return emulator::unpack<double>(&bits); }
inline long long __double_as_longlong(double x) { return emulator::unpack<long long>(&x); }
inline float __int_as_float(int bits) { return emulator::unpack<float>(&bits); }
inline int __float_as_int(float x) { return emulator::unpack<int>(&x); }
inline float __fdividef(float a, float b) { return a * (1 / b); }
inline int atomicExch(int* place, int value) { return std::exchange(*place, value); }
inline void atomicAdd(unsigned long long* total, unsigned long long amount) { *total += amount; }
