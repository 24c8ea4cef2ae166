//! Which primary of a cluster has which keys.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{ConnectionAddr, Value, from_redis_value_ref};

use super::error::Fault;

/// The hash slots of one primary.
pub(super) type Slots = Vec<RangeInclusive<u16>>;

pub(super) const ALL_SLOTS: RangeInclusive<u16> = 0..=16_383;

pub(super) fn each_slot(slots: &[RangeInclusive<u16>]) -> impl Iterator<Item = Slot> {
    slots.iter().cloned().flatten().filter_map(Slot::new)
}

/// Each primary's address and slots, in a fixed order.
pub(super) async fn of_cluster(
    connection: &mut MultiplexedConnection,
    guide: &ConnectionAddr,
) -> Result<Vec<(ConnectionAddr, Slots)>, Fault> {
    let rows: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
    let (ConnectionAddr::Tcp(guide_host, _) | ConnectionAddr::TcpTls { host: guide_host, .. }) =
        guide
    else {
        return Err(Fault::NotTcp);
    };
    let mut layout = BTreeMap::<(String, u16), Slots>::new();
    for row in rows {
        let (range, host, port) = read_row(&row).ok_or(Fault::BadSlots)?;
        // A node that does not know how it is reached is on the host that we asked.
        let host = match host.as_deref() {
            None | Some("") => guide_host,
            Some("?") => return Err(Fault::NoHostName(port)),
            Some(host) => host,
        };
        layout.entry((host.to_owned(), port)).or_default().push(range);
    }
    if layout.is_empty() {
        return Err(Fault::NoSlots);
    }
    layout.into_iter().map(|(node, slots)| Ok((sibling(guide, node)?, slots))).collect()
}

/// A range of slots, which is never empty, and its primary's host and port.
fn read_row(row: &[Value]) -> Option<(RangeInclusive<u16>, Option<String>, u16)> {
    let [first, last, Value::Array(primary), ..] = row else { return None };
    let [host, port, ..] = &primary[..] else { return None };
    let number = |value| from_redis_value_ref::<u16>(value).ok();
    let (first, last) = (number(first)?, number(last)?);
    if first > last {
        return None;
    }
    Slot::new(last)?;
    Some((first..=last, from_redis_value_ref(host).ok()?, number(port)?))
}

/// The address of another node, with the guide's TLS settings.
pub(super) fn sibling(
    guide: &ConnectionAddr,
    node: (String, u16),
) -> Result<ConnectionAddr, Fault> {
    let mut address = guide.clone();
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
        &mut address
    else {
        return Err(Fault::NotTcp);
    };
    (*host, *port) = node;
    Ok(address)
}
