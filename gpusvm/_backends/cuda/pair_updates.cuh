// SMO's pair updates, with second-order selection (Fan, Chen and Lin, 2005).
//
// A step raises b[i] and lowers b[j] by the same amount. i has the lowest gradient in I_up, which
// can rise; j, in I_low, maximises the gain (g[j] - g[i])^2 / (K[i,i] + K[j,j] - 2 K[i,j]).
//
// A step's time is its latency, so each of the two choices is one integer reduction in each warp
// and one barrier. The barriers cut a step into two phases. Shared memory that is written in one
// phase is read only in the other.
#include "clearance.cuh"

constexpr int MOST_SLOTS = 1024, OWN = 4;  // a thread owns four adjacent slots
constexpr int MOST_WARPS = MOST_SLOTS / OWN / WARP;
constexpr double FLATTEST = 1e-12;  // the curvature assumed where the true one is not positive

__device__ inline int bits_of(float x) { return __float_as_int(x); }
__device__ inline i64 bits_of(double x) { return __double_as_longlong(x); }

// Keys are integers in the order of their numbers. ~key is the key of the negated number.
__device__ inline int flipped(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }
__device__ inline i64 flipped(i64 bits) { return bits ^ (bits >> 63 & 0x7fffffffffffffff); }
template <typename T> __device__ inline auto key_of(T x) { return flipped(bits_of(x)); }
__device__ inline float number_of(int key) { return __int_as_float(flipped(key)); }
__device__ inline double number_of(i64 key) { return __longlong_as_double(flipped(key)); }
template <typename T> using Key = decltype(key_of(T()));

// A key whose last ten bits name a slot. That blurs near ties in a choice, but no step's length.
template <typename K> __device__ inline K tagged(K key, int slot) { return (key & -MOST_SLOTS) | slot; }
template <typename K> __device__ inline int slot_of(K key) { return int(key & (MOST_SLOTS - 1)); }
template <typename K> __device__ inline auto at_most(K key) { return number_of(key | (MOST_SLOTS - 1)); }

// The key of the largest finite number, which stands for no candidate.
template <typename T> __device__ inline Key<T> nobody() { return key_of(infinity<T>()) - 1; }

__device__ inline float rough_quotient(float a, float b) { return __fdividef(a, b); }
__device__ inline double rough_quotient(double a, double b) {
#ifdef __CUDACC__
    asm("rcp.approx.ftz.f64 %0, %0;" : "+d"(b));
    return a * b;
#else
    return a / b;
#endif
}

// One Newton step makes that right to the last bit or so, without the branches of a float division.
__device__ inline float quotient(float a, float b) {
    const float first = rough_quotient(a, b), second = first + rough_quotient(fma(-first, b, a), b);
    return second == second ? second : first;
}
__device__ inline double quotient(double a, double b) { return a / b; }

template <typename K> __device__ inline K least(Four<K> keys) {
    return lesser(lesser(keys.at[0], keys.at[1]), lesser(keys.at[2], keys.at[3]));
}

// The least key of each warp. With two constraints, each has one half of the board.
template <typename T> struct Board {
    Four<Key<T>> halves[2];

    __device__ void clear() {
        if (threadIdx.x < MOST_WARPS) halves[threadIdx.x / 4].at[threadIdx.x % 4] = nobody<T>();
    }
    __device__ void post(int entry, Four<Key<T>> keys) {
        const Key<T> best = warp_min(least(keys));
        if (threadIdx.x % WARP == 0) halves[entry / 4].at[entry % 4] = best;
    }
    // Each constraint's least key. A lone constraint is the first.
    struct Best { Key<T> first, second; };
    __device__ Best best(int constraints) const {
        const Key<T> first = least(halves[0]), second = least(halves[1]);
        return {lesser(first, constraints == 2 ? first : second), constraints == 2 ? second : nobody<T>()};
    }
};

template <typename T> struct Shared {
    Four<T> gradient[MOST_SLOTS / OWN], diagonal[MOST_SLOTS / OWN], curvature[MOST_SLOTS / OWN];
    Clearance<T> up[MOST_SLOTS], down[MOST_SLOTS];
    Board<T> lows, highs, gains;
};

// What a thread holds. A warp lies within one constraint. A thread past the end of its
// constraint's slots reads the first four, and can move nothing.
template <typename T> struct Slots {
    int first, constraint;
    int entry;  // its warp's place on the boards
    bool has_slots;
    unsigned can_rise, can_fall;  // a bit for each slot
    Four<T> gradient, diagonal;

    // The bit of a slot, or zero if it is another thread's. No branch: this is in every step.
    __device__ unsigned bit(unsigned slot) const {
        return unsigned(slot / OWN == (has_slots ? first / OWN : ~0u)) << slot % OWN;
    }
};

// Take steps, each in the constraint that violates most. Returns how many.
template <int CONSTRAINTS, typename T>
__device__ inline int take_steps(Slots<T> own, Shared<T>& all, const T* block, int size,
                                 T relaxation, T tol, int limit) {
    const T *gradients = (const T*)all.gradient, *diagonals = (const T*)all.diagonal;
    const T* curvatures = (const T*)all.curvature;
    const Four<T>* columns = (const Four<T>*)(block + own.first);
    const unsigned pitch = size / OWN;
    int i = 0, j = 0, steps = 0;
    bool moved = false;
    Clearance<T> step{};
    for (;;) {
        Four<Key<T>> lows, highs, gains;
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            const Key<T> key = key_of(own.gradient.at[k]);
            lows.at[k] = own.can_rise >> k & 1 ? tagged(key, own.first + k) : nobody<T>();
            highs.at[k] = own.can_fall >> k & 1 ? ~key : nobody<T>();
        }
        all.lows.post(own.entry, lows);
        all.highs.post(own.entry, highs);
        __syncthreads();  // The candidates for i are posted.

        const auto [low, other_low] = all.lows.best(CONSTRAINTS);
        const auto [high, other_high] = all.highs.best(CONSTRAINTS);
        const T violation = number_of(~high) - at_most(low);
        const T other_violation = number_of(~other_high) - at_most(other_low);
        const bool other = CONSTRAINTS == 2 && other_violation > violation;
        const Key<T> riser = other ? other_low : low;
        const int last_i = i;
        i = lesser(slot_of(riser), size - 1);
        const Four<T> from_i = columns[i * pitch];

        // While that row is on its way, four threads apply the last step to its four clearances.
        if (threadIdx.x < 4 && moved) {
            const int slot = threadIdx.x & 2 ? j : last_i;
            Clearance<T>& clearance = (threadIdx.x & 1 ? all.down : all.up)[slot];
            const bool shrinks = threadIdx.x == 0 || threadIdx.x == 3;  // up of i, and down of j
            clearance = clearance.plus(step, shrinks ? -1 : 1);
        }
        if (own.has_slots) all.gradient[own.first / OWN] = own.gradient;

        const T floor = CONSTRAINTS == 1 || other == own.constraint ? at_most(riser) : infinity<T>();
        Four<T> curvature;
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            const T slope = fmax(own.can_fall >> k & 1 ? own.gradient.at[k] - floor : T(0), T(0));
            const T true_curvature = (diagonals[i] - from_i.at[k]) + (own.diagonal.at[k] - from_i.at[k]);
            curvature.at[k] = fmax(true_curvature, T(FLATTEST));
            gains.at[k] = tagged(~bits_of(rough_quotient(slope * slope, curvature.at[k])), own.first + k);
        }
        all.gains.post(own.entry, gains);
        if (own.has_slots) all.curvature[own.first / OWN] = curvature;
        __syncthreads();  // The candidates for j are posted.

        const Key<T> faller = all.gains.best(1).first;
        const bool gains_nothing = faller >= -MOST_SLOTS;
        const bool violates = (other ? other_violation : violation) > tol;
        if (steps >= limit || !violates || gains_nothing) return steps;
        j = slot_of(faller);
        const Four<T> from_j = columns[j * pitch];
        const Clearance<T> above_i = all.up[i], below_j = all.down[j];
        const T length = quotient(relaxation * (gradients[j] - gradients[i]), curvatures[j]);
        const bool i_is_nearer = above_i < below_j, j_is_nearer = below_j < above_i;
        const Clearance<T> nearer = i_is_nearer ? above_i : below_j;
        const bool hits_bound = length >= nearer.head;
        step = hits_bound ? nearer : Clearance<T>{length};
        moved = step.head > 0;
        steps += moved;
        limit = moved ? limit : 0;  // A step of no length is the last.

        own.can_rise = (own.can_rise | own.bit(j)) & ~(hits_bound && !j_is_nearer ? own.bit(i) : 0);
        own.can_fall = (own.can_fall | own.bit(i)) & ~(hits_bound && !i_is_nearer ? own.bit(j) : 0);
#pragma unroll
        for (int k = 0; k < OWN; ++k) own.gradient.at[k] += step.head * (from_i.at[k] - from_j.at[k]);
    }
}
