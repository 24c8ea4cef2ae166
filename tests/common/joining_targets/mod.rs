//! The fuzz targets of secure links and membership. Each takes any bytes.

mod link;
mod membership;

use arbitrary::Unstructured;

pub use self::link::{handshake, secret};
pub use self::membership::advert;

pub fn link(data: &[u8]) {
    link::link(&mut Unstructured::new(data)).unwrap();
}

pub fn membership(data: &[u8]) {
    membership::membership(&mut Unstructured::new(data)).unwrap();
}
