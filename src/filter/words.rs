//! The words of an event or a search, in one spelling.

use alloc::string::String;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use nostr::event::Kind;

use super::audience::is_message;
use crate::event::VerifiedEvent;
use crate::json;

/// The members of a profile that say who it is. Its other members are addresses of pictures, and the like.
const PROFILE_TEXT: [&str; 8] =
    ["name", "display_name", "displayName", "username", "nip05", "lud16", "website", "about"];

/// The tags that hold an article's or a thread's own words.
const TEXT_TAGS: [&str; 3] = ["title", "subject", "summary"];

/// Text without case or accents, and with one space before and after each word.
///
/// A script that has no spaces between its words gives a *run* in place of a word. Any part of a run
/// can be searched for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Words(String);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Separator,
    Letter,
    Unspaced,
}

impl Words {
    pub(crate) fn of_text(text: &str) -> Self {
        let mut words = Self(String::with_capacity(text.len() + 2));
        words.add(text);
        words
    }

    /// Those that a person would read. A message is ciphertext, and has none.
    pub(crate) fn of(event: &VerifiedEvent) -> Self {
        let members: &[&str] = match event.kind() {
            kind if is_message(kind) => return Self::of_text(""),
            Kind::Metadata => &PROFILE_TEXT,
            Kind::Repost | Kind::GenericRepost => &["content"],
            _ => return Self::of_note(event),
        };
        let (content, mut words) = (event.content(), Self::of_text(""));
        let read = json::for_each_member(&content, |name, value| {
            if members.contains(&name) {
                words.add(&value.string().unwrap_or_default());
            }
            Ok::<(), ()>(())
        });
        if read.is_ok() { words } else { Self::of_text(&content) }
    }

    fn of_note(event: &VerifiedEvent) -> Self {
        let mut words = Self::of_text(&event.content());
        for tag in event.tags().filter(|tag| TEXT_TAGS.contains(&tag.escaped_name())) {
            words.add(&tag.value().unwrap_or_default());
        }
        words
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Its words and runs.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split_ascii_whitespace()
    }

    fn add(&mut self, text: &str) {
        if text.is_ascii() {
            return self.add_plain(text.chars());
        }
        // These would come apart into letters, and join the name before them.
        let characters = text.chars().map(|it| if matches!(it, '™' | '℠') { ' ' } else { it });
        // Taken apart, wide and narrow forms are the usual ones, and accents are characters of their own.
        let parts = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(characters);
        let kept = parts.filter(|part| !is_ignored(*part));
        self.add_plain(ComposingNormalizerBorrowed::new_nfc().normalize_iter(kept));
    }

    fn add_plain(&mut self, text: impl Iterator<Item = char>) {
        let mut previous = Class::Separator;
        self.separate();
        for character in text {
            // Most text is ASCII, which needs none of what follows.
            if character.is_ascii_alphanumeric() && previous != Class::Unspaced {
                self.0.push(character.to_ascii_lowercase());
                previous = Class::Letter;
                continue;
            } else if character == ' ' {
                self.separate();
                previous = Class::Separator;
                continue;
            }
            let class = class_of(character);
            if class != previous {
                self.separate();
            }
            match class {
                Class::Separator => {}
                Class::Unspaced => {
                    // Or the end of one flag and the start of the next would spell a third.
                    if is_half_of_flag(character) && self.ends_with_flag() {
                        self.separate();
                    }
                    self.0.push(character);
                }
                // By way of the capital, so that `ς` meets `σ`, and `ß` meets `ss`.
                Class::Letter => {
                    for letter in character.to_uppercase().flat_map(char::to_lowercase) {
                        match typed_as(letter) {
                            Some(plain) => self.0.push_str(plain),
                            None => self.0.push(letter),
                        }
                    }
                }
            }
            previous = class;
        }
        self.separate();
    }

    fn ends_with_flag(&self) -> bool {
        self.0.chars().rev().take_while(|it| is_half_of_flag(*it)).count() == 2
    }

    fn separate(&mut self) {
        if self.0.as_bytes().last() != Some(&b' ') {
            self.0.push(' ');
        }
    }
}

/// Whether a word of some [`Words`] is a run.
pub(crate) fn is_run(word: &str) -> bool {
    word.starts_with(is_unspaced)
}

/// Whether it only parts two words, and is no part of either.
pub(crate) fn is_separator(character: char) -> bool {
    !is_ignored(character) && class_of(character) == Class::Separator
}

pub(crate) fn is_unspaced(character: char) -> bool {
    matches!(character,
        '\u{0e00}'..='\u{0eff}' // Thai and Lao
        | '\u{1000}'..='\u{109f}' // Burmese
        | '\u{1780}'..='\u{17ff}' // Khmer
        | '\u{2600}'..='\u{27bf}' | '\u{1f000}'..='\u{1faff}' // Emoji
        | '\u{3005}'..='\u{3007}' | '\u{3041}'..='\u{30fa}' | '\u{30fc}'..='\u{312f}' // Kana and Bopomofo
        | '\u{ac00}'..='\u{d7a3}' // Korean, whose particles are joined to their nouns
        | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}' // Han
    )
}

/// A country's flag is two of these.
fn is_half_of_flag(character: char) -> bool {
    matches!(character, '\u{1f1e6}'..='\u{1f1ff}')
}

/// How people type the letters that Unicode does not take apart.
fn typed_as(letter: char) -> Option<&'static str> {
    Some(match letter {
        'đ' | 'ð' => "d",
        'ħ' => "h",
        'ł' => "l",
        'ø' => "o",
        'æ' => "ae",
        'œ' => "oe",
        // The Persian forms of two Arabic letters.
        '\u{6a9}' => "\u{643}",
        '\u{6cc}' => "\u{64a}",
        _ => return None,
    })
}

/// What people leave out when they search, or do not see at all.
fn is_ignored(character: char) -> bool {
    matches!(character,
        '\u{300}'..='\u{36f}' // Accents
        | '\u{591}'..='\u{5bd}' | '\u{5bf}' | '\u{5c1}' | '\u{5c2}' | '\u{5c7}' // Hebrew vowels
        | '\u{640}' | '\u{64b}'..='\u{65f}' | '\u{670}' // Arabic vowels, and the stroke that stretches a word
        | '\u{ad}' | '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}' // A soft hyphen, joiners, the choice of a glyph
    )
}

fn class_of(character: char) -> Class {
    // The signs of the Indian scripts but their full stops.
    let is_mark = matches!(character, '\u{900}'..='\u{963}' | '\u{966}'..='\u{dff}');
    if character.is_ascii() && !character.is_ascii_alphanumeric() {
        Class::Separator
    } else if is_unspaced(character) {
        Class::Unspaced
    } else if is_mark || character.is_alphanumeric() {
        Class::Letter
    } else {
        Class::Separator
    }
}
