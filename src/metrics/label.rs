//! A client's name, as far as it is safe to show.

use std::fmt;
use std::hash::Hasher;

use arrayvec::ArrayString;
use siphasher::sip::SipHasher13;

/// A longer label ends in an ellipsis.
pub(super) const MAX_LABEL_BYTES: usize = 103;

const ELLIPSIS: char = '…';

/// Names a limited client. Secrets are masked as they are added, so they are never stored whole.
///
/// ```
/// let mut label = spile::metrics::ClientLabel::default();
/// label.show(b"header:X-API-Key=");
/// label.mask(b"live_4eC39HqLyjWDarjtT1zdp7dcXw2");
/// assert_eq!(label.as_str(), "header:X-API-Key=live…cXw2");
/// ```
#[derive(Clone, Default)]
pub struct ClientLabel {
    text: ArrayString<MAX_LABEL_BYTES>,
    is_cut: bool,
    identity: SipHasher13,
}

impl ClientLabel {
    /// Adds text that is no secret, such as an address or a user's name.
    pub fn show(&mut self, text: &[u8]) {
        self.identity.write(text);
        self.append(text);
    }

    /// Adds a secret, of which each end shows an eighth, and at most four bytes.
    pub fn mask(&mut self, secret: &[u8]) {
        self.identity.write(secret);
        let shown = (secret.len() / 8).min(4);
        self.append(&secret[..shown]);
        self.push(ELLIPSIS);
        self.append(&secret[secret.len() - shown..]);
    }

    /// The text to show.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// A hash of all that was added, which tells apart clients that look alike once masked.
    pub fn identity(&self) -> u64 {
        self.identity.finish()
    }

    fn append(&mut self, text: &[u8]) {
        for chunk in text[..text.len().min(MAX_LABEL_BYTES + 1)].utf8_chunks() {
            chunk.valid().chars().for_each(|letter| self.push(letter));
            if !chunk.invalid().is_empty() {
                self.push(char::REPLACEMENT_CHARACTER);
            }
        }
    }

    fn push(&mut self, letter: char) {
        if self.is_cut {
            return;
        }
        self.is_cut = self.text.remaining_capacity() < letter.len_utf8() + ELLIPSIS.len_utf8();
        self.text.push(if self.is_cut { ELLIPSIS } else { letter });
    }
}

/// Formatted text is [shown](ClientLabel::show).
impl fmt::Write for ClientLabel {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.show(text.as_bytes());
        Ok(())
    }
}

impl fmt::Debug for ClientLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
