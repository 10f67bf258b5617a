// Each window's first winner. Padding never wins.
fn run(at: u32) {
    let point = point_of(at);
    var best: $HEAD;
    var keys: array<Key, $LANES>;
    var cells: $POSITIONS;
    // unroll lane < LANES
    {
        best[$lane] = $EMPTY;
        cells[$lane] = -1;
    }
    for (var tap = 0u; tap < $TAPS; tap++) {
        let cell = cell_of(point, tap);
        if cell >= 0 {
            let values = x(u32(cell));
            // unroll lane < LANES
            {
                let key = key_of(values[$lane]);
                // if LARGEST
                let wins = is_below(keys[$lane], key);
                // unless LARGEST
                let wins = is_below(key, keys[$lane]);
                if wins | (cells[$lane] < 0) {
                    best[$lane] = values[$lane];
                    keys[$lane] = key;
                    cells[$lane] = cell;
                }
            }
        }
    }
    // if VALUES
    y(at, best);
    // if INDICES
    {
        // unroll lane < LANES
        cells[$lane] = select(index_of(u32(cells[$lane])), -1, cells[$lane] < 0);
        finish(at, cells);
    }
}
