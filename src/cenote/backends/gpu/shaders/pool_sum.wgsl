// Each window's sum, or that over its divisor.
fn run(at: u32) {
    let point = point_of(at);
    var sums = $HEAD();
    var absent = array<f32, $LANES>();
    for (var tap = 0u; tap < $TAPS; tap++) {
        let cell = cell_of(point, tap);
        if cell >= 0 {
            let values = x(u32(cell));
            // unroll lane < LANES
            {
                let sum = sums[$lane];
                let value = values[$lane];
                // unless SKIPS_NAN
                sums[$lane] = $ADDED;
                // if SKIPS_NAN
                sums[$lane] = sum + select(value, 0.0, is_nan(value));
                // if DISCOUNTS_NAN
                absent[$lane] += f32(is_nan(value));
            }
        }
    }
    // if AVERAGES
    {
        let counts = divisors(at);
        // unroll lane < LANES
        {
            let count = counts[$lane] - absent[$lane];
            sums[$lane] = select(sums[$lane] / count, $EMPTY, count == 0.0);
        }
    }
    finish(at, sums);
}
