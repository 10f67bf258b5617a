// Each window's most frequent value. Taps come in the order of their indices.
fn run(at: u32) {
    let point = point_of(at);
    var best = $HEAD();
    var most = -1;
    for (var tap = 0u; tap < $TAPS; tap++) {
        let cell = cell_of(point, tap);
        if cell < 0 {
            continue;
        }
        let candidate = x(u32(cell));
        let key = key_of(candidate[0]);
        var votes = 0;
        for (var other = tap; other < $TAPS; other++) {
            let voter = cell_of(point, other);
            if voter >= 0 {
                votes += i32(is_same(key, key_of(x(u32(voter))[0])));
            }
        }
        votes = select(votes, 0, $IS_VOTELESS);
        var wins = votes > most;
        // if SMALLEST
        wins |= (votes == most) & is_below(key, key_of(best[0]));
        // if LARGEST
        wins |= (votes == most) & is_below(key_of(best[0]), key);
        if wins {
            best = candidate;
            most = votes;
        }
    }
    finish(at, best);
}

fn is_same(a: Key, b: Key) -> bool {
    return !is_below(a, b) & !is_below(b, a);
}
