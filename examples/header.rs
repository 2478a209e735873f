//! Prints the C header that this build generated.

fn main() {
    print!("{}", include_str!(concat!(env!("OUT_DIR"), "/spile.h")));
}
