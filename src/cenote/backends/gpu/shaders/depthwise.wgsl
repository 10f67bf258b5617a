// Each channel by its own filter. An invocation loads a tap's weights once for BLOCK pixels.
fn run(at: u32) {
    let channel = at % $CHANNELS;
    let first = at / $CHANNELS * $BLOCK;
    // unroll pixel < BLOCK
    let point$pixel = point_of(min(first + $pixel, $PIXELS - 1u));
    // unroll pixel < BLOCK
    var sums$pixel = $HEAD();
    for (var tap = 0u; tap < $TAPS; tap++) {
        let weights = filters(tap * $CHANNELS + channel);
        // unroll pixel < BLOCK
        {
            let cell = cell_of(point$pixel, tap);
            if cell >= 0 {
                let values = x(u32(cell) * $CHANNELS + channel);
                // unroll lane < LANES
                sums$pixel[$lane] += ($SUM(values[$lane])$CENTERED) * $SUM(weights[$lane]);
            }
        }
    }
    // unroll pixel < BLOCK
    if first + $pixel < $PIXELS {
        finish((first + $pixel) * $CHANNELS + channel, sums$pixel);
    }
}
