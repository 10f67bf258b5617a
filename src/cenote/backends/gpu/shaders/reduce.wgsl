// Folds terms of shape (outer, COUNT, INNER) over the middle axis, in SPLITS parts.
// A workgroup has COLUMNS results, and ROWS invocations share the work on each.

alias Partial = $PARTIAL;

var<workgroup> partials: array<Partial, $THREADS>;

fn combine(a: $CELL, b: $CELL) -> $CELL {
    return $COMBINED;
}

fn merge(a: Partial, b: Partial) -> Partial {
    var merged: Partial;
    // unroll lane < LANES
    merged[$lane] = combine(a[$lane], b[$lane]);
    return merged;
}

fn fold(at: u32, row: u32) -> Partial {
    var total: Partial;
    // unroll lane < LANES
    total[$lane] = $IDENTITY;
    let split = quotient(at, $BY_RESULTS);
    let result = at - split * $RESULTS;
    let outer = quotient(result, $BY_INNER);
    let first = (outer * $COUNT - outer) * $INNER + result;
    let stop = select(0u, min((split + 1u) * $SHARE, $COUNT), split < $SPLITS);
    for (var i = split * $SHARE + row * $RUN; i < stop; i += $ROWS * $RUN) {
        let values = terms(first + i * $INNER);
        // unroll lane < LANES
        // unroll step < RUN
        total[$lane] = combine(total[$lane], values[$lane + $step]);
    }
    return total;
}

// unless SUBGROUPS
@compute @workgroup_size($THREADS) fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    sizes = given;
    // Neighbouring invocations read neighbouring terms.
    let row = thread / $ROW_STEP % $ROWS;
    let at = ((sizes.first_group + id.x) * $COLUMNS + thread / $COLUMN_STEP % $COLUMNS) * $LANES;
    var total = fold(at, row);
    // unroll level < LEVELS
    {
        let half = $ROWS >> (${level}u + 1u);
        if (row >= half) & (row < 2u * half) {
            partials[thread] = total;
        }
        workgroupBarrier();
        if row < half {
            total = merge(total, partials[thread + half * $ROW_STEP]);
        }
    }
    if (row == 0u) & (at < $SPLITS * $RESULTS) {
        finish(at, total);
    }
}

// A whole workgroup on one sum: each subgroup adds its part without a barrier.
// if SUBGROUPS
@compute @workgroup_size($THREADS) fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    sizes = given;
    let at = sizes.first_group + id.x;
    let part = subgroupAdd(fold(at, thread)[0]);
    // Not member 0: invocations that left the loop apart need not have met again.
    partials[thread] = Partial(select(0.0, part, thread == subgroupMin(thread)));
    workgroupBarrier();
    // Which invocations make a subgroup is up to the driver, so every slot is read.
    if thread < 16u {
        var total = partials[thread];
        for (var i = thread + 16u; i < $THREADS; i += 16u) {
            total = merge(total, partials[i]);
        }
        partials[thread] = total;
    }
    workgroupBarrier();
    if (thread == 0u) & (at < $SPLITS * $RESULTS) {
        var total = partials[0];
        for (var i = 1u; i < 16u; i++) {
            total = merge(total, partials[i]);
        }
        finish(at, total);
    }
}
