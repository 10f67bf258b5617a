// One axis of a resize: (outer, SIZE, INNER) to (outer, LENGTH, INNER), by a table of taps.
fn run(at: u32) {
    let line = quotient(at, $BY_INNER);
    let outer = quotient(line, $BY_LENGTH);
    let first = (outer * $SIZE - line) * $INNER + at;
    let row = (line - outer * $LENGTH) * $TAPS;
    var sums = $HEAD();
    for (var tap = row; tap < row + $TAPS; tap++) {
        let weight = weights(tap)[0];
        if weight != 0.0 {
            let values = x(first + u32(cells(tap)[0]) * $INNER);
            // unroll lane < LANES
            sums[$lane] += values[$lane] * weight;
        }
    }
    finish(at, sums);
}
