//! Splitting delimited text into cells.
//!
//! The `csv` crate (1.4) writes our sheets, but cannot read them, because it has no strict mode. After a quote that is
//! never closed, it takes all later rows for one cell, so tasks would vanish with no error. It also splits `a, "x, y"`
//! into three cells. This reader refuses the first, with its line, and reads the second as two.

/// The cells of one row, and the line on which it starts.
pub(super) type Record = (usize, Vec<String>);
/// A line, and what is wrong there.
pub(super) type Fault = (usize, &'static str);

/// The rows of a text whose lines end in LF. It ends after a fault.
pub(super) struct Records<'a> {
    rest: &'a str,
    line: usize,
    /// `\n` means that each row is one cell.
    delimiter: char,
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a str, first_line: usize, delimiter: char) -> Self {
        Self { rest: text, line: first_line, delimiter }
    }

    fn record(&mut self) -> Result<Record, Fault> {
        let line = self.line;
        let mut cells = Vec::new();
        loop {
            cells.push(self.cell()?.trim().to_owned());
            let mut after = self.rest.chars();
            let end = after.next();
            self.rest = after.as_str();
            if matches!(end, None | Some('\n')) {
                self.line += 1;
                return Ok((line, cells));
            }
        }
    }

    /// Reads up to the next delimiter or line end.
    fn cell(&mut self) -> Result<String, Fault> {
        let ends = [self.delimiter, '\n'];
        let opened = self.line;
        let padding = |character: char| character.is_whitespace() && !ends.contains(&character);
        let Some(mut rest) = self.rest.trim_start_matches(padding).strip_prefix('"') else {
            let (cell, rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
            self.rest = rest;
            return Ok(cell.to_owned());
        };
        let mut cell = String::new();
        loop {
            let (piece, after) = rest.split_once('"').ok_or((opened, "a quote is never closed; close it"))?;
            cell += piece;
            rest = after.strip_prefix('"').unwrap_or(after);
            if rest.len() == after.len() {
                break;
            }
            cell.push('"');
        }
        self.line += cell.matches('\n').count();
        self.rest = rest.trim_start_matches(padding);
        if self.rest.is_empty() || self.rest.starts_with(ends) {
            return Ok(cell);
        }
        Err((opened, "text follows the closing quote of a cell; quote the whole cell, and double each quote in it"))
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.record().inspect_err(|_| self.rest = ""))
    }
}
