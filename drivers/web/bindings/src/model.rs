//! The mesh's serialisable types, read from their source. Anything unforeseen is an error.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use heck::ToSnakeCase;
use syn::{Attribute, Expr, Fields, GenericArgument, Item, Lit, Meta, PathArguments};

const ROOTS: [&str; 5] = ["Input", "Action", "Config", "RetainedState", "PeerBehaviorObservation"];
/// Where the roots and all that they mention are defined. The first definition of a name counts.
const SOURCES: [&str; 6] =
    ["mesh", "wire/mod.rs", "wire/envelope.rs", "event", "filter", "bounded"];

pub type Model = BTreeMap<String, Definition>;

pub struct Definition {
    pub docs: String,
    pub body: Body,
    /// What stands in for a value that is left out, as JavaScript.
    pub default: Option<serde_json::Value>,
}

pub enum Body {
    Struct(Vec<Field>),
    /// An enum without data.
    Names(Vec<Variant>),
    Enum(Vec<Variant>),
}

pub struct Variant {
    pub name: String,
    pub docs: String,
    /// A newtype variant's value becomes a field, named after its type.
    pub fields: Vec<Field>,
    pub is_newtype: bool,
}

pub struct Field {
    pub name: String,
    pub docs: String,
    pub kind: Kind,
}

pub enum Kind {
    /// A type that `js/convert.ts` knows by this name.
    Leaf(&'static str),
    Named(String),
    Option(Box<Kind>),
    List(Box<Kind>),
    /// `Result<(), E>`.
    Outcome(Box<Kind>),
}

pub fn read(src: &Path) -> anyhow::Result<Model> {
    let mut items = Vec::new();
    SOURCES.iter().try_for_each(|source| parse(&src.join(source), &mut items))?;
    let (mut model, mut wanted) = (Model::new(), Vec::from(ROOTS.map(String::from)));
    while let Some(name) = wanted.pop() {
        if !model.contains_key(&name) {
            let definition = define(&name, &items, &mut wanted);
            model.insert(name.clone(), definition.with_context(|| format!("in `{name}`"))?);
        }
    }
    Ok(model)
}

fn parse(path: &Path, items: &mut Vec<Item>) -> anyhow::Result<()> {
    if path.is_file() {
        items.extend(syn::parse_file(&std::fs::read_to_string(path)?)?.items);
        return Ok(());
    }
    let entries = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths: Vec<_> = entries.collect::<anyhow::Result<_>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| parse(path, items))
}

fn define(name: &str, items: &[Item], wanted: &mut Vec<String>) -> anyhow::Result<Definition> {
    let is_serialisable = |attributes| words(attributes).iter().any(|word| word == "Serialize");
    for item in items {
        match item {
            Item::Struct(item) if item.ident == name && is_serialisable(&item.attrs) => {
                let has_default = words(&item.attrs).iter().any(|word| word == "default");
                return Ok(Definition {
                    docs: docs(&item.attrs)?,
                    body: Body::Struct(fields(&item.fields, wanted)?),
                    default: has_default.then(|| serde_json::json!({})),
                });
            }
            Item::Enum(item) if item.ident == name && is_serialisable(&item.attrs) => {
                ensure!(words(&item.attrs).iter().any(|w| w == "snake_case"), "not snake_case");
                return define_enum(item, wanted);
            }
            _ => {}
        }
    }
    bail!("no such serialisable type in {SOURCES:?}")
}

fn define_enum(item: &syn::ItemEnum, wanted: &mut Vec<String>) -> anyhow::Result<Definition> {
    let (mut variants, mut default) = (Vec::new(), None);
    // A snapshot's fields are private, so JavaScript has `restore` instead.
    for variant in item.variants.iter().filter(|v| !(item.ident == "Input" && v.ident == "Restore"))
    {
        let name = variant.ident.to_string().to_snake_case();
        if variant.attrs.iter().any(|attribute| attribute.path().is_ident("default")) {
            default = Some(name.clone().into());
        }
        let (docs, fields) = (docs(&variant.attrs)?, fields(&variant.fields, wanted)?);
        let is_newtype = matches!(variant.fields, Fields::Unnamed(_));
        ensure!(!is_newtype || fields.len() == 1, "`{name}` is a tuple");
        ensure!(fields.iter().all(|field| field.name != "type"), "`{name}` has a field `type`");
        variants.push(Variant { name, docs, fields, is_newtype });
    }
    let has_data = variants.iter().any(|variant| !variant.fields.is_empty());
    let (body, default) =
        if has_data { (Body::Enum(variants), None) } else { (Body::Names(variants), default) };
    Ok(Definition { docs: docs(&item.attrs)?, body, default })
}

fn fields(fields: &Fields, wanted: &mut Vec<String>) -> anyhow::Result<Vec<Field>> {
    let read = |field: &syn::Field| {
        let name = match (&field.ident, &*last_segment(&field.ty)?.ident.to_string()) {
            (Some(ident), _) => ident.to_string(),
            (None, "VerifiedEvent") => "event".into(),
            (None, "Excerpt") => "text".into(),
            (None, name) if name.ends_with("Error") => "error".into(),
            (None, name) => name.trim_end_matches("Id").to_snake_case(),
        };
        Ok(Field { name, docs: docs(&field.attrs)?, kind: kind(&field.ty, wanted)? })
    };
    let is_kept = |field: &&syn::Field| words(&field.attrs).iter().all(|word| word != "skip");
    fields.iter().filter(is_kept).map(read).collect()
}

fn kind(rust: &syn::Type, wanted: &mut Vec<String>) -> anyhow::Result<Kind> {
    let segment = last_segment(rust)?;
    let arguments = match &segment.arguments {
        PathArguments::AngleBracketed(arguments) => Vec::from_iter(&arguments.args),
        _ => Vec::new(),
    };
    let mut inner = |argument| kind(argument, wanted).map(Box::new);
    use GenericArgument::Type;
    Ok(match (&*segment.ident.to_string(), &arguments[..]) {
        ("Option", [Type(value)]) => Kind::Option(inner(value)?),
        ("Vec" | "BTreeSet", [Type(item)]) => Kind::List(inner(item)?),
        ("Result", [Type(syn::Type::Tuple(unit)), Type(error)]) if unit.elems.is_empty() => {
            Kind::Outcome(inner(error)?)
        }
        ("bool", []) => Kind::Leaf("boolean"),
        ("u8" | "u16" | "u32" | "u64" | "usize" | "i32" | "Kind", []) => Kind::Leaf("integer"),
        ("LinkId" | "PeerId" | "RequestId", []) => Kind::Leaf("id"),
        ("String" | "Excerpt" | "EventId" | "PublicKey" | "SubscriptionId", []) => {
            Kind::Leaf("string")
        }
        ("Shards" | "Topic", []) => Kind::Leaf("string"),
        ("Duration", []) => Kind::Leaf("duration"),
        ("Bytes", []) => Kind::Leaf("bytes"),
        ("VerifiedEvent", []) => Kind::Leaf("event"),
        ("Filter", []) => Kind::Leaf("filter"),
        (name, _) => {
            wanted.push(name.into());
            Kind::Named(name.into())
        }
    })
}

fn last_segment(rust: &syn::Type) -> anyhow::Result<&syn::PathSegment> {
    let syn::Type::Path(rust) = rust else { bail!("a field's type is not a path") };
    rust.path.segments.last().context("a field's type is empty")
}

/// The words inside `#[cfg_attr(…)]`, which is where the serde attributes are.
fn words(attributes: &[Attribute]) -> Vec<String> {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let lists = lists.filter(|list| list.path.is_ident("cfg_attr"));
    let text = String::from_iter(lists.map(|list| format!("{} ", list.tokens)));
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

/// An item's documentation. Every item comes through here, so it also checks their attributes.
fn docs(attributes: &[Attribute]) -> anyhow::Result<String> {
    let known = "feature serde derive Serialize Deserialize default rename_all snake_case \
                 with crate serde_bytes skip";
    let mut words = words(attributes);
    // Whatever a type is read `from` has to accept what the type writes, or no trace would replay.
    if let Some(at) = words.iter().position(|word| word == "from") {
        words.drain(at..at + 2);
    }
    // Other features' attributes do not change the JSON.
    if let Some(word) = words.iter().find(|word| {
        !known.split(' ').any(|known| known == *word) && !word.to_lowercase().contains("arbitrary")
    }) {
        bail!("the attribute `{word}` may change the JSON");
    }
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
            _ => None,
        },
        _ => None,
    });
    Ok(String::from_iter(lines).trim().into())
}
