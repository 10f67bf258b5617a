// 8-bit products, with four signed codes in each word. FLIP makes unsigned codes signed.
// The zero point cannot be taken off a packed code, so its products are taken off the sums.
fn zero_word() -> u32 {
    return ((bitcast<u32>(zero(0u)[0]) & 255u) * 0x01010101u) ^ $FLIP;
}

// For Metal, naga declares a variable for each operand of each call, named after the operand.
// So two calls on one value in one function would not compile.
fn dot_words(a: u32, b: u32) -> i32 {
    return dot4I8Packed(a, b);
}

fn dot_each(a: u32, b: vec4<u32>) -> vec4<i32> {
    return vec4(dot_words(a, b.x), dot_words(a, b.y), dot_words(a, b.z), dot_words(a, b.w));
}

fn dots(a: vec4<u32>, b0: vec4<u32>, b1: vec4<u32>, b2: vec4<u32>, b3: vec4<u32>) -> vec4<i32> {
    return dot_each(a.x, b0) + dot_each(a.y, b1) + dot_each(a.z, b2) + dot_each(a.w, b3);
}
