//! The buckets of a histogram. The eBPF library compiles this file too, so it uses only `core`.
//!
//! Each value under 32 has its own bucket, and each further power of two has 16. So the middle of a
//! bucket is within 3.2% of any value in it.

/// The bits of a value, after its first, that choose its bucket.
const PRECISION: u64 = 4;

/// The bucket of a value that is not negative.
#[inline(always)]
pub fn of_magnitude(magnitude: u64) -> u64 {
    let shift = highest_bit(magnitude | 1 << PRECISION) - PRECISION;
    (shift << PRECISION) + (magnitude >> shift)
}

/// eBPF has no instruction for this, and its verifier would follow each branch of a search.
#[inline(always)]
fn highest_bit(number: u64) -> u64 {
    if !cfg!(target_arch = "bpf") {
        return number.ilog2().into();
    }
    let (mut rest, mut bit) = (number, 0);
    for width in [32, 16, 8, 4, 2, 1] {
        let step = core::hint::black_box((rest >> width).wrapping_neg()) >> 63 << u64::ilog2(width);
        (rest, bit) = (rest >> step, bit + step);
    }
    bit
}

/// The least value of a bucket, and how many it holds.
pub fn magnitudes(bucket: u64) -> (u64, u64) {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    ((bucket - (shift << PRECISION)) << shift, 1 << shift)
}
