// Joins sorted runs in pairs. Each element finds by bisection how many of the other are ahead.
fn run(at: u32) {
    let line = quotient(at, $BY_COUNT);
    let slot = at - line * $SLOTS;
    let number = quotient(slot, $BY_HALF);
    let own_rank = slot - number * $HALF;
    if own_rank >= run_length(number, $WIDTH) {
        return;
    }
    let position = u32(halves(at)[0]);
    let key = key_at(line, position);
    let others = line * $SLOTS + (number ^ 1u) * $HALF;
    var low = 0u;
    var high = min(run_length(number ^ 1u, $WIDTH), $HALF);
    while low < high {
        let middle = (low + high) / 2u;
        let other = u32(halves(others + middle)[0]);
        if is_ahead(key_at(line, other), other, key, position) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    if own_rank + low < $KEPT {
        runs((line * $RUNS + number / 2u) * $KEPT + own_rank + low, array(i32(position)));
    }
}
