//! Lines at the foot of a terminal that are redrawn in place, below others that scroll by.
//!
//! Between frames the cursor rests at the top of the block. So a frame never has to count the rows of the last one,
//! which a resized window wraps anew, and whatever else is printed lands above the next.

use console::Term;

use crate::prelude::*;

#[derive(Default)]
pub struct Screen {
    /// Lines wait for the next frame, because each print redraws everything below it.
    unprinted: String,
}

impl Screen {
    pub fn if_terminal() -> Option<Screen> {
        (!indicatif::ProgressDrawTarget::stdout().is_hidden()).then(Screen::default)
    }

    /// How many lines a frame may have.
    pub fn height() -> usize {
        // One row is the cursor's, and one keeps the last line that scrolled by in sight.
        usize::from(Term::stdout().size().0).saturating_sub(2).max(1)
    }

    pub fn width() -> usize {
        // Some terminals wrap as soon as the last column is written.
        usize::from(Term::stdout().size().1).saturating_sub(1).max(1)
    }

    pub fn print(&mut self, line: &str) {
        self.unprinted.extend([line, "\n"]);
    }

    pub fn draw(&mut self, lines: &[String]) {
        let mut frame = String::from("\r");
        if !self.unprinted.is_empty() {
            frame.extend([terminal::ERASE_BELOW, &std::mem::take(&mut self.unprinted)]);
        }
        let (lines, width) = (&lines[..lines.len().min(Screen::height())], Screen::width());
        frame.extend(lines.iter().map(|line| format!("\x1b[K\n{}", truncate_str(line, width, "…"))));
        frame += terminal::ERASE_BELOW;
        if !lines.is_empty() {
            frame += &format!("\x1b[{}A\r", lines.len());
        }
        terminal::print_frame(&frame, !lines.is_empty());
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.draw(&[]);
    }
}
