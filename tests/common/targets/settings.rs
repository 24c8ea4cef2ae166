//! Extreme settings. They are found through a config's JSON, so a new field is covered unasked.

use arbitrary::{Result, Unstructured};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const EXTREMES: [u64; 9] = [0, 1, 2, 255, 1_024, 1 << 30, u32::MAX as u64, u64::MAX / 2, u64::MAX];

/// A quarter of the time, `config` with some or all of its numbers at an extreme that is accepted.
pub fn stretch<C: Serialize + DeserializeOwned>(
    u: &mut Unstructured<'_>,
    config: &C,
    accepts: impl Fn(C) -> bool,
) -> Result<Option<C>> {
    let mode = u.int_in_range(0..=31)?;
    if mode < 24 {
        return Ok(None);
    }
    let mut json = serde_json::to_value(config).unwrap();
    let numbers = pointers_to_numbers(&json, "");
    let changes: Vec<(&String, u64)> = if mode == 31 {
        // Twice, since one setting often has to wait for another that bounds it.
        let extreme = *u.choose(&EXTREMES)?;
        numbers.iter().chain(&numbers).map(|pointer| (pointer, extreme)).collect()
    } else {
        (23..mode)
            .map(|_| Ok((u.choose(&numbers)?, *u.choose(&EXTREMES)?)))
            .collect::<Result<_>>()?
    };
    for (pointer, extreme) in changes {
        let before = std::mem::replace(json.pointer_mut(pointer).unwrap(), extreme.into());
        if before != extreme && !C::deserialize(&json).is_ok_and(&accepts) {
            *json.pointer_mut(pointer).unwrap() = before;
        }
    }
    Ok(Some(C::deserialize(&json).unwrap()))
}

fn pointers_to_numbers(value: &Value, at: &str) -> Vec<String> {
    match value {
        Value::Number(_) => vec![at.to_owned()],
        Value::Object(members) => members
            .iter()
            // It names a protocol, which the model's peers would no longer speak.
            .filter(|(key, _)| *key != "version")
            .flat_map(|(key, member)| pointers_to_numbers(member, &format!("{at}/{key}")))
            .collect(),
        _ => Vec::new(),
    }
}
