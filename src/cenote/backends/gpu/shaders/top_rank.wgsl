// Each element counts those of its run that are ahead of it, which gives its rank there.
fn run(at: u32) {
    let line = quotient(at, $BY_COUNT);
    let position = residue(at, $BY_COUNT);
    let number = position / $WIDTH;
    let key = key_at(line, position);
    var rank = 0u;
    for (var i = 0u; i < run_length(number, $WIDTH); i++) {
        let other = number * $WIDTH + i;
        rank += u32(is_ahead(key_at(line, other), other, key, position));
    }
    if rank < $KEPT {
        runs((line * $RUNS + number) * $KEPT + rank, array(i32(position)));
    }
}
