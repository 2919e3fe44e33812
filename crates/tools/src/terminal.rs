//! Text from other people, made harmless: a terminal obeys control characters.

use std::borrow::Cow;
use std::fmt::Write;
use std::io::IsTerminal;

/// Controls, and the marks that reorder what follows them.
fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(bytes: &[u8], kept: &[char]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\n' | '\r' | '\t' if !kept.contains(&c) => text.extend(c.escape_default()),
                // As JSON spells it, so that a line of JSON stays one.
                _ if is_obeyed(c) && !kept.contains(&c) => {
                    _ = write!(text, "\\u{:04x}", u32::from(c))
                }
                _ => text.push(c),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

/// For a cell of a table or a part of a sentence, wherever it is printed.
pub fn one_line(text: impl AsRef<[u8]>) -> String {
    escaped(text.as_ref(), &[])
}

/// What goes to a pipe or a file stays as it is.
pub fn for_stdout(text: &[u8]) -> Cow<'_, [u8]> {
    match std::io::stdout().is_terminal() {
        true => escaped(text, &['\n', '\t']).into_bytes().into(),
        false => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_obeys_is_left() {
        assert_eq!(one_line("é\x1b[2J\r\n\u{9b}\u{202e}"), r"é\u001b[2J\r\n\u009b\u202e");
        assert_eq!(escaped(b"a\tb\n\x9b\x07", &['\n', '\t']), "a\tb\n\\x9b\\u0007");
    }
}
