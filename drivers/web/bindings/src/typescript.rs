//! The model as TypeScript: types for the compiler, and shapes for `js/convert.ts` at run time.

use serde_json::{Value, json};

use crate::model::{Body, Definition, Field, Kind, Model, Variant};

const NOTICE: &str = "// Generated from the Rust types.\n";

pub fn types(model: &Model) -> String {
    let import =
        "import type { Filter, Id, Milliseconds, NostrEvent, Outcome } from '../values.js'";
    let declare = |(name, definition): (&String, &Definition)| {
        let variants = |variants: &[Variant], write: &dyn Fn(&Variant) -> String| {
            let lines = variants.iter().map(|v| format!("\n  {}| {}", comment(&v.docs), write(v)));
            String::from_iter(lines)
        };
        let body = match &definition.body {
            Body::Struct(fields) => {
                format!(" {{{}\n}}", members(model, fields, definition.default.is_some()))
            }
            Body::Names(names) => variants(names, &|variant| format!("'{}'", variant.name)),
            Body::Enum(cases) => variants(cases, &|variant| {
                format!("{{ type: '{}';{} }}", variant.name, members(model, &variant.fields, false))
            }),
        };
        format!("\n{}\nexport type {name} ={body};\n", comment(&definition.docs))
    };
    format!("{NOTICE}{import};\n{}", String::from_iter(model.iter().map(declare)))
}

fn members(model: &Model, fields: &[Field], are_optional: bool) -> String {
    let member = |Field { name, docs, kind }: &Field| {
        let has_default = matches!(kind, Kind::Named(name) if model[name].default.is_some());
        let mark = if are_optional || has_default { "?" } else { "" };
        format!("\n    {}\n    {name}{mark}: {};", comment(docs), type_name(kind))
    };
    fields.iter().map(member).collect()
}

fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Leaf("integer") => "number".into(),
        Kind::Leaf("id") => "Id".into(),
        Kind::Leaf("duration") => "Milliseconds".into(),
        Kind::Leaf("bytes") => "Uint8Array".into(),
        Kind::Leaf("event") => "NostrEvent".into(),
        Kind::Leaf("filter") => "Filter".into(),
        Kind::Leaf(name) => (*name).into(),
        Kind::Named(name) => name.clone(),
        Kind::Option(value) => format!("{} | null", type_name(value)),
        Kind::List(item) => format!("ReadonlyArray<{}>", type_name(item)),
        Kind::Outcome(error) => format!("Outcome<{}>", type_name(error)),
    }
}

/// Rustdoc's links lead nowhere in an editor, so only their text is kept.
fn comment(docs: &str) -> String {
    let mut pieces = docs.split("`](");
    let mut text = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        text = text + "`" + piece.split_once(')').map_or(piece, |(_, rest)| rest);
    }
    let text = text.replace("[`", "`").replace("`]", "`").replace("*/", "* /");
    if text.is_empty() { text } else { format!("/** {text} */ ") }
}

pub fn shapes(model: &Model) -> String {
    let fields = |fields: &[Field]| -> Value {
        fields.iter().map(|field| (&field.name, shape(&field.kind))).collect()
    };
    let variant = |variant: &Variant| json!({ "fields": fields(&variant.fields), "isNewtype": variant.is_newtype });
    let define = |Definition { body, default, .. }: &Definition| match body {
        Body::Struct(members) => json!({ "fields": fields(members), "default": default }),
        Body::Names(names) => {
            json!({ "names": Vec::from_iter(names.iter().map(|v| &v.name)), "default": default })
        }
        Body::Enum(cases) => {
            let variants = Value::from_iter(cases.iter().map(|case| (&case.name, variant(case))));
            json!({ "variants": variants, "default": default })
        }
    };
    let definitions = Value::from_iter(model.iter().map(|(name, body)| (name, define(body))));
    format!(
        "{NOTICE}import type {{ Definition }} from '../convert.js';\n\n\
         export const definitions: Record<string, Definition> = {definitions};\n"
    )
}

fn shape(kind: &Kind) -> Value {
    match kind {
        Kind::Leaf(name) => json!(name),
        Kind::Named(name) => json!({ "named": name }),
        Kind::Option(value) => json!({ "option": shape(value) }),
        Kind::List(item) => json!({ "list": shape(item) }),
        Kind::Outcome(error) => json!({ "outcome": shape(error) }),
    }
}
