// Each place takes the last of the values on its list, or combines them all with its start.
fn add(sum: $CELL, at: i32) -> $CELL {
    let value = x(u32(at))[0];
    return $ADDED;
}

fn run(at: u32) {
    let head = heads(at)[0];
    var result = $START;
    var count = 0u;
    var last = -1;
    for (var i = head; i >= 0; i = links(u32(i))[0]) {
        count++;
        last = max(last, i);
        // if SUMS
        result[0] = add(result[0], i);
    }
    // unless SUMS
    if last >= 0 {
        result = x(u32(last));
    }
    // A list's order varies from run to run. Adding by position makes the rounding repeatable.
    // if SUMS
    if (count > 2u) & (count <= $SORTED) {
        result = $START;
        while last >= 0 {
            result[0] = add(result[0], last);
            var next = -1;
            for (var i = head; i >= 0; i = links(u32(i))[0]) {
                next = select(next, max(next, i), i < last);
            }
            last = next;
        }
    }
    finish(at, result);
}
