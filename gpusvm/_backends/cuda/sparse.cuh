// The totals of CSR rows, with work only for the entries and for the columns that two rows share.
//
// Each quarter of the block takes a quarter of the sources, and goes through the columns in
// rounds. It puts a round's entries into a hash table, in which a thread for each target then
// looks up its own. A total has one writer, who adds in column order, so results repeat exactly.

template <typename T> using SparsePatch = Patch<T, 64, 256 / sizeof(T)>;

template <typename T> __device__ inline T l1_norm(const Rows<T>& rows, i64 row) {
    T norm = 0;
    for (i64 at = rows.indptr[row]; at < rows.indptr[row + 1]; ++at) norm += fabs(rows.values[at]);
    return norm;
}

template <int TERM, typename T>
__device__ inline void add_sparse(const Rows<T>& left, const Rows<T>& right, const Tile& tile,
                                  SparsePatch<T>& totals) {
    using Shape = SparsePatch<T>;
    constexpr int QUARTERS = 4, BUCKETS = 256, NO_COLUMN = 0x7fffffff;
    constexpr int SHARE = Shape::SOURCES / QUARTERS, ENTRIES = Shape::SOURCES * SIDE;
    __shared__ T sums[Shape::SOURCES][Shape::TARGETS], norms[Shape::TARGETS + Shape::SOURCES];
    __shared__ T values[ENTRIES];  // A round takes up to SIDE entries of each source.
    __shared__ int columns[ENTRIES], next[ENTRIES], heads[QUARTERS][BUCKETS], ends[Shape::SOURCES];

    const int own = threadIdx.x;
    const int lane = own % SIDE;
    const int target = own % Shape::TARGETS, quarter = own / Shape::TARGETS;
    for (int s = 0; s < SHARE; ++s) sums[quarter * SHARE + s][target] = 0;
    if (TERM != PRODUCT && own < Shape::TARGETS + Shape::SOURCES)
        norms[own] = quarter ? l1_norm(right, tile.sources[own - Shape::TARGETS]) : l1_norm(left, tile.targets[own]);

    i64 at = left.indptr[tile.targets[target]];
    const i64 stop = left.indptr[tile.targets[target] + 1];
    i64 cursors[Shape::DOWN], stops[Shape::DOWN];  // the same for this thread's sources
#pragma unroll
    for (int n = 0; n < Shape::DOWN; ++n) {
        const i64* bounds = right.indptr + tile.sources[Shape::source(n)];
        cursors[n] = bounds[0];
        stops[n] = bounds[1];
    }
    const auto bucket_of = [](int column) { return column * 2654435761u >> 24; };
    const auto column_at = [&](int n, int ahead) {
        return cursors[n] + ahead < stops[n] ? right.indices[cursors[n] + ahead] : NO_COLUMN;
    };

    for (bool more = true; more;) {
#pragma unroll
        for (int n = 0; n < Shape::DOWN; ++n)
            if (lane == 0) ends[Shape::source(n)] = column_at(n, SIDE);
        for (int bucket = target; bucket < BUCKETS; bucket += Shape::TARGETS) heads[quarter][bucket] = -1;
        __syncthreads();  // The tables are empty, and each source has said how far it can go.

        int end = NO_COLUMN;
        for (int s = 0; s < SHARE; ++s) end = lesser(end, ends[quarter * SHARE + s]);
#pragma unroll
        for (int n = 0; n < Shape::DOWN; ++n) {
            const int column = column_at(n, lane);
            const int entry = Shape::source(n) * SIDE + lane;
            if (column < end) {
                columns[entry] = column;
                values[entry] = right.values[cursors[n] + lane];
                next[entry] = atomicExch(&heads[quarter][bucket_of(column)], entry);
            }
            cursors[n] += __popc(__ballot_sync(ALL_LANES, column < end) >> (own & SIDE) & 0xffff);
        }
        __syncthreads();  // The tables are full.

        for (; at < stop && left.indices[at] < end; ++at) {
            const int column = left.indices[at];
            for (int entry = heads[quarter][bucket_of(column)]; entry >= 0; entry = next[entry]) {
                if (columns[entry] != column) continue;
                const T x = left.values[at], z = values[entry];
                const T term = term_of<TERM>(x, z);
                sums[entry / SIDE][target] += TERM == PRODUCT ? term : term - (fabs(x) + fabs(z));
            }
        }
        more = __syncthreads_or(end != NO_COLUMN);  // The tables have been read.
    }
    // An entry that has no partner adds its absolute value to a distance.
    totals.each([&](T& total, int t, int s) {
        total = TERM == PRODUCT ? sums[s][t] : sums[s][t] + (norms[t] + norms[Shape::TARGETS + s]);
    });
}
