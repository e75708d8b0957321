//! The colours of a statement as it is typed.

use calve_sql::{Class, lexemes};
use nu_ansi_term::{Color, Style};
use reedline::{Highlighter, StyledText};

use super::MOST_READ_BYTES;

pub(super) struct Colours;

impl Highlighter for Colours {
    fn highlight(&self, line: &str, _: usize) -> StyledText {
        let (mut styled, mut done) = (StyledText::new(), 0);
        for piece in if line.len() <= MOST_READ_BYTES { lexemes(line) } else { Vec::new() } {
            let style = match piece.class {
                Class::Word(_) if piece.keyword().is_some() && !line[..piece.range.start].ends_with('.') => {
                    Color::Blue.bold()
                }
                Class::Text => Color::Green.normal(),
                Class::Number => Color::Magenta.normal(),
                Class::Comment => Style::new().dimmed(),
                Class::Word(_) | Class::Sign(_) => continue,
            };
            styled.push((Style::new(), line[done..piece.range.start].to_owned()));
            done = piece.range.end;
            styled.push((style, line[piece.range].to_owned()));
        }
        styled.push((Style::new(), line[done..].to_owned()));
        styled
    }
}
