//! Keeping Lua's pattern matching within the time limit.
//!
//! Nothing can interrupt Lua's own matcher, and a message can make a harmless pattern backtrack
//! for hours. So each search is first rehearsed here, with an eye on the clock. One that ends in
//! time is then left to Lua, which alone decides its result and its errors.

use mlua::{BorrowedStr, Lua, Result, Value};

/// How many bytes are looked at between two looks at the clock.
const CLOCK_INTERVAL: usize = 20_000;
/// Lua gives up before this.
const DEEPEST: usize = 256;

/// The name of a function of `string`, and its first four arguments.
pub type Search = (BorrowedStr, Value, Value, Value, Value);

/// Fails if `check_time` does. Arguments that Lua will refuse pass.
pub fn rehearse(lua: &Lua, search: Search, check_time: &dyn Fn() -> Result<()>) -> Result<()> {
    let (function, text, pattern, third, fourth) = search;
    let Some((text, pattern)) = lua.coerce_string(text)?.zip(lua.coerce_string(pattern)?) else {
        return Ok(());
    };
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let is_plain = &*function == "find"
        && (!matches!(fourth, Value::Nil | Value::Boolean(false))
            || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte)));
    let (first, most) = match &*function {
        "gsub" => (None, lua.coerce_integer(fourth)?),
        "gmatch" => (lua.coerce_integer(third)?, None),
        _ => (lua.coerce_integer(third)?, Some(1)),
    };
    let start = match first.unwrap_or(1) {
        first @ 0.. => (first as usize).saturating_sub(1),
        from_end => text.len().saturating_sub(from_end.unsigned_abs() as usize),
    };
    let unanchored = pattern.strip_prefix(b"^").filter(|_| !is_plain && &*function != "gmatch");
    let last_start = if unanchored.is_some() { start.min(text.len()) } else { text.len() };
    let items =
        if is_plain { vec![Item::Plain(&pattern)] } else { parse(unanchored.unwrap_or(&pattern)) };
    match Matcher::new(&text, check_time).search(&items, start, last_start, most) {
        Err(Stop::Late(error)) => Err(error),
        Ok(_) | Err(Stop::Refused) => Ok(()),
    }
}

#[derive(Clone, Copy)]
enum Item<'a> {
    /// A class as it is written, and the `?`, `*`, `+` or `-` after it.
    Class(&'a [u8], Option<u8>),
    Plain(&'a [u8]),
    Open,
    Close,
    /// `()`
    Position,
    /// `%1` to `%9`.
    Again(usize),
    Balanced(u8, u8),
    Frontier(&'a [u8]),
    End,
    /// Lua complains only if it gets this far.
    Malformed,
}

fn parse(mut pattern: &[u8]) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    while !pattern.is_empty() {
        let (item, length) = first_item(pattern).unwrap_or((Item::Malformed, pattern.len()));
        items.push(item);
        pattern = &pattern[length..];
    }
    items
}

/// With its length.
fn first_item(pattern: &[u8]) -> Option<(Item<'_>, usize)> {
    Some(match pattern {
        [b'(', b')', ..] => (Item::Position, 2),
        [b'(', ..] => (Item::Open, 1),
        [b')', ..] => (Item::Close, 1),
        [b'$'] => (Item::End, 1),
        [b'%', digit @ b'1'..=b'9', ..] => (Item::Again(usize::from(digit - b'1')), 2),
        [b'%', b'b', open, close, ..] => (Item::Balanced(*open, *close), 4),
        [b'%', b'f', set @ ..] if set.starts_with(b"[") => {
            first_class(set).map(|set| (Item::Frontier(set), 2 + set.len()))?
        }
        [b'%', b'0' | b'b' | b'f', ..] => return None,
        _ => {
            let class = first_class(pattern)?;
            let repeat = pattern.get(class.len()).copied().filter(|mark| b"?*+-".contains(mark));
            (Item::Class(class, repeat), class.len() + usize::from(repeat.is_some()))
        }
    })
}

fn first_class(pattern: &[u8]) -> Option<&[u8]> {
    let past = |at: usize| Some(at + 1 + usize::from(*pattern.get(at)? == b'%'));
    // A set's first member may be a bracket.
    let mut end = match pattern {
        [b'[', b'^', ..] => past(2)?,
        [b'[', ..] => past(1)?,
        _ => return pattern.get(..past(0)?),
    };
    while *pattern.get(end)? != b']' {
        end = past(end)?;
    }
    pattern.get(..=end)
}

fn is_in(class: &[u8], byte: u8) -> bool {
    match class {
        b"." => true,
        [b'%', name] => is_named(*name, byte),
        [b'[', b'^', members @ .., b']'] => !is_among(members, byte),
        [b'[', members @ .., b']'] => is_among(members, byte),
        _ => class == [byte],
    }
}

fn is_among(mut members: &[u8], byte: u8) -> bool {
    loop {
        members = match members {
            [] => return false,
            [b'%', name, ..] if is_named(*name, byte) => return true,
            [b'%', _, rest @ ..] => rest,
            [low, b'-', high, ..] if (*low..=*high).contains(&byte) => return true,
            [_, b'-', _, rest @ ..] => rest,
            [member, ..] if *member == byte => return true,
            [_, rest @ ..] => rest,
        };
    }
}

fn is_named(name: u8, byte: u8) -> bool {
    let is = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'g' => byte.is_ascii_graphic(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return name == byte,
    };
    is != name.is_ascii_uppercase()
}

enum Stop {
    Late(mlua::Error),
    /// Lua will raise an error here.
    Refused,
}

/// Where a match ends, if there is one.
type Outcome = std::result::Result<Option<usize>, Stop>;

#[derive(Clone, Copy)]
enum Capture {
    Open(usize),
    Closed(usize, usize),
    Position,
}

struct Matcher<'a> {
    text: &'a [u8],
    captures: Vec<Capture>,
    effort: usize,
    check_time: &'a dyn Fn() -> Result<()>,
}

impl<'a> Matcher<'a> {
    fn new(text: &'a [u8], check_time: &'a dyn Fn() -> Result<()>) -> Self {
        Self { text, captures: Vec::new(), effort: 0, check_time }
    }

    /// The last of up to `most` matches.
    fn search(
        &mut self,
        items: &[Item<'_>],
        mut start: usize,
        last_start: usize,
        most: Option<i64>,
    ) -> Outcome {
        let (mut found, mut last) = (0, None);
        while start <= last_start && most.is_none_or(|most| found < most) {
            match self.follow(items, start, 0)? {
                Some(end) if last != Some(end) => {
                    (start, last, found) = (end, Some(end), found + 1)
                }
                _ => start += 1,
            }
        }
        Ok(last)
    }

    fn spend(&mut self, effort: usize) -> std::result::Result<(), Stop> {
        self.effort += effort;
        if self.effort >= CLOCK_INTERVAL {
            self.effort = 0;
            (self.check_time)().map_err(Stop::Late)?;
        }
        Ok(())
    }

    fn has(&mut self, class: &[u8], at: usize) -> std::result::Result<bool, Stop> {
        self.spend(class.len())?;
        Ok(self.text.get(at).is_some_and(|&byte| is_in(class, byte)))
    }

    fn follow(&mut self, mut items: &[Item<'_>], mut at: usize, depth: usize) -> Outcome {
        if depth > DEEPEST {
            return Err(Stop::Refused);
        }
        while let [item, rest @ ..] = items {
            let next = match *item {
                Item::Class(class, None) => self.has(class, at)?.then_some(at + 1),
                Item::Class(class, Some(repeat)) if !self.has(class, at)? => {
                    (repeat != b'+').then_some(at)
                }
                Item::Class(_, Some(b'?')) => match self.follow(rest, at + 1, depth + 1)? {
                    None => Some(at),
                    end => return Ok(end),
                },
                Item::Class(class, Some(repeat)) => {
                    return self.repeat(class, repeat, rest, at, depth + 1);
                }
                Item::Open | Item::Close | Item::Position => {
                    return self.capture(*item, rest, at, depth + 1);
                }
                Item::Plain(wanted) => self.literal(wanted, at)?,
                Item::Again(index) => match self.captures.get(index) {
                    Some(&Capture::Closed(start, end)) => {
                        self.literal(&self.text[start..end], at)?
                    }
                    Some(Capture::Position) => None,
                    _ => return Err(Stop::Refused),
                },
                Item::Balanced(open, close) => self.balanced(open, close, at)?,
                Item::Frontier(set) => {
                    self.spend(set.len())?;
                    let is = |at| is_in(set, self.text.get(at).copied().unwrap_or(0));
                    (!is(at.wrapping_sub(1)) && is(at)).then_some(at)
                }
                Item::End => (at == self.text.len()).then_some(at),
                Item::Malformed => return Err(Stop::Refused),
            };
            let Some(next) = next else { return Ok(None) };
            (items, at) = (rest, next);
        }
        Ok(Some(at))
    }

    /// The byte `at` is in the class.
    fn repeat(
        &mut self,
        class: &[u8],
        repeat: u8,
        rest: &[Item<'_>],
        at: usize,
        depth: usize,
    ) -> Outcome {
        let (is_lazy, least, mut end) = (repeat == b'-', at + usize::from(repeat == b'+'), at);
        while !is_lazy && self.has(class, end)? {
            end += 1;
        }
        loop {
            self.spend(1)?;
            match self.follow(rest, end, depth)? {
                None if is_lazy && self.has(class, end)? => end += 1,
                None if !is_lazy && end > least => end -= 1,
                outcome => return Ok(outcome),
            }
        }
    }

    fn capture(&mut self, item: Item<'_>, rest: &[Item<'_>], at: usize, depth: usize) -> Outcome {
        if !matches!(item, Item::Close) {
            let is_open = matches!(item, Item::Open);
            self.captures.push(if is_open { Capture::Open(at) } else { Capture::Position });
            let end = self.follow(rest, at, depth);
            self.captures.pop();
            return end;
        }
        let open = |(index, capture): (usize, &Capture)| match *capture {
            Capture::Open(start) => Some((index, start)),
            _ => None,
        };
        let (index, start) =
            self.captures.iter().enumerate().rev().find_map(open).ok_or(Stop::Refused)?;
        self.captures[index] = Capture::Closed(start, at);
        let end = self.follow(rest, at, depth);
        self.captures[index] = Capture::Open(start);
        end
    }

    fn literal(&mut self, wanted: &[u8], at: usize) -> Outcome {
        self.spend(1 + wanted.len() / 16)?;
        Ok(self.text[at..].starts_with(wanted).then_some(at + wanted.len()))
    }

    fn balanced(&mut self, open: u8, close: u8, at: usize) -> Outcome {
        let [first, inside @ ..] = &self.text[at..] else { return Ok(None) };
        if *first != open {
            return Ok(None);
        }
        let mut unclosed = 1;
        let length = inside.iter().position(|&byte| {
            unclosed += if byte == close { -1 } else { i64::from(byte == open) };
            unclosed == 0
        });
        self.spend(1 + length.unwrap_or(inside.len()))?;
        Ok(length.map(|length| at + length + 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If it stopped sooner than Lua does, Lua's search could be the longer one.
    #[test]
    fn a_rehearsal_finds_what_lua_finds() {
        let lua = Lua::new();
        let find: mlua::Function = lua.load("string.find").eval().unwrap();
        let pieces: Vec<_> = "a b . %d %S %. [ab] [^a-c] []%d-] * + - ? ( ) %1 %bab %f[%w] [ % 1"
            .split(' ')
            .collect();
        let (mut random, mut found) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..20_000 {
            let text: String =
                (0..12).filter_map(|_| random.choice(*b"aab1 .-]")).map(char::from).collect();
            let count = random.usize(1..7);
            let inner: String =
                (0..count).filter_map(|_| random.choice(&pieces).copied()).collect();
            let pattern = format!("(.?){inner}{}", if random.bool() { "$" } else { "" });
            let Ok((_, end)) = find.call::<(Value, Option<usize>)>((&*text, &*pattern)) else {
                continue;
            };
            let items = parse(pattern.as_bytes());
            let ours = Matcher::new(text.as_bytes(), &|| Ok(())).search(&items, 0, 12, Some(1));
            assert_eq!(ours.ok(), Some(end), "{pattern:?} in {text:?}");
            found += usize::from(end.is_some());
        }
        assert!(found > 1000, "{found}");
    }
}
