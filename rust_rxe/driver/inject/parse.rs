// SPDX-License-Identifier: GPL-2.0

//! From text to rules. `make run` compiles this file too, to check rules before it boots.

use super::{
    names::{
        Names,
        ERRNOS,
        EVENTS,
        LAST_ERRNO,
        PACKETS,
        REQUESTS,
        STATUSES,
        UNITS,
        VERBS, //
    },
    rule::{
        Action,
        Class,
        Direction,
        Event,
        Fate,
        Opcodes,
        Rule,
        Verb,
        When,
        WHOLE, //
    },
};
use crate::wire::Qpn;
use core::fmt;

/// The most rules of a device.
pub(crate) const MAX_RULES: usize = 64;
/// The most bytes in one.
const MAX_LENGTH: usize = 200;
/// The longest time that one may name, in nanoseconds: an hour.
const MAX_TIME: u64 = 3_600_000_000_000;

/// What a line asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Add(Rule),
    /// Removes every rule.
    Clear,
}

/// Why a line is no command.
#[derive(Clone, Copy)]
pub(crate) enum Refusal<'a> {
    /// The word is none of these.
    Unknown(&'a str, &'static str, &'static dyn fmt::Display),
    /// Something is wrong with the word.
    Word(&'a str, &'static str),
    Line(&'static str),
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown("", what, choices) => write!(f, "it names no {what}: use {choices}"),
            Self::Unknown(word, what, choices) => write!(f, "'{word}' is no {what}: use {choices}"),
            Self::Word(word, cause) => write!(f, "'{word}' {cause}"),
            Self::Line(cause) => f.write_str(cause),
        }
    }
}

type Parsed<'a, T> = Result<T, Refusal<'a>>;

/// The commands in `text`, each with the number of its line. `;` parts them too, and `#` starts a
/// comment, which may be in any encoding.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    (1..=usize::MAX)
        .zip(text.split(|&byte| byte == b'\n'))
        .flat_map(|(number, line)| {
            let lines = line.split(|&byte| byte == b'\r');
            let uncommented = lines.filter_map(|line| line.split(|&byte| byte == b'#').next());
            let commands = uncommented.flat_map(|line| line.split(|&byte| byte == b';'));
            let commands = commands
                .map(<[u8]>::trim_ascii)
                .filter(|line| !line.is_empty());
            commands.map(move |line| (number, line))
        })
}

/// One of the [`lines`] as text that is safe to print.
pub(crate) fn printable_line(line: &[u8]) -> Parsed<'_, &str> {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() || matches!(byte, b' ' | b'\t');
    match core::str::from_utf8(line) {
        _ if line.contains(&0) => Err(Refusal::Line(
            "it has a NUL byte: save the file as UTF-8, not UTF-16",
        )),
        _ if line.len() > MAX_LENGTH => Err(Refusal::Line("it is longer than 200 bytes")),
        Ok(text) if line.iter().all(is_plain) => Ok(text),
        _ => Err(Refusal::Line(
            "it has a character that is not plain ASCII, such as a curly quote or a no-break space",
        )),
    }
}

fn named<'a, T: Copy>(
    word: &'a str,
    what: &'static str,
    names: &'static Names<T>,
) -> Parsed<'a, T> {
    names.find(word).ok_or(Refusal::Unknown(word, what, names))
}

fn integer(word: &str) -> Option<u64> {
    match word.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => u64::from_str_radix(digits, 16).ok(),
        _ => word.parse().ok(),
    }
}

fn positive(word: &str) -> Parsed<'_, u64> {
    let number = integer(word).filter(|&number| number > 0);
    number.ok_or(Refusal::Word(word, "is no whole number from 1 up"))
}

/// `number` times `unit`, if that is whole.
fn decimal(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    let mut digits = digits.map(|byte| char::from(byte).to_digit(10));
    let first = u64::from(digits.next()??);
    let value = digits.try_fold(first, |value, digit| {
        value.checked_mul(10)?.checked_add(digit?.into())
    })?;
    let divisor = 10u64.checked_pow(fraction.len().try_into().ok()?)?;
    let scaled = value.checked_mul(unit)?;
    (scaled.checked_rem(divisor)? == 0).then(|| scaled.checked_div(divisor))?
}

fn time(word: &str) -> Parsed<'_, u64> {
    let digits = word.bytes().take_while(|byte| !byte.is_ascii_alphabetic());
    let parts = word.split_at_checked(digits.count());
    let time = parts.and_then(|(number, unit)| decimal(number, UNITS.find(unit)?));
    let refusal = Refusal::Word(
        word,
        "is no time of up to an hour, such as 500us, 5ms or 1.5s",
    );
    time.filter(|time| (1..=MAX_TIME).contains(time))
        .ok_or(refusal)
}

fn share(word: &str) -> Parsed<'_, u32> {
    let percent = word.strip_suffix('%');
    let share = percent.and_then(|number| decimal(number, (WHOLE / 100).into()));
    let share = share.and_then(|share| u32::try_from(share).ok());
    let refusal = Refusal::Word(word, "is no share from 0.0001% to 100%");
    share
        .filter(|share| (1..=WHOLE).contains(share))
        .ok_or(refusal)
}

fn nth(word: &str) -> Parsed<'_, When> {
    let (first, last) = match word.split_once('-') {
        None => (integer(word), integer(word)),
        Some((first, "")) => (integer(first), Some(u64::MAX)),
        Some((first, last)) => (integer(first), integer(last)),
    };
    match (first, last) {
        (Some(first @ 1..), Some(last)) if first <= last => Ok(When::Nth(first, last)),
        _ => Err(Refusal::Word(
            word,
            "is no number from 1 up, nor a range such as 3-5 or 100-",
        )),
    }
}

fn errno(word: &str) -> Parsed<'_, u16> {
    match integer(word) {
        // CAST: It is small.
        Some(number @ 1..=LAST_ERRNO) => Ok(number as u16),
        _ => named(word, "errno", &ERRNOS),
    }
}

fn qp(word: &str) -> Parsed<'_, Qpn> {
    let number = integer(word).and_then(|number| u32::try_from(number).ok());
    let number = number.filter(|number| (1..Qpn::MULTICAST.get()).contains(number));
    number
        .map(Qpn::new)
        .ok_or(Refusal::Word(word, "is no QP number"))
}

fn classes<'a>(words: &'a str, names: &'static Names<Class>) -> Parsed<'a, Opcodes> {
    let mut classes = words.split(',').map(|word| named(word, "opcode", names));
    let bits = classes.try_fold(0, |bits, class| Ok(bits | class?.bit()))?;
    Ok(Opcodes::Classes(bits))
}

/// The words that follow a rule's action. Each has to be taken.
struct Options<'a>([Option<&'a str>; 10]);

impl<'a> Options<'a> {
    fn new(mut words: impl Iterator<Item = &'a str>) -> Parsed<'a, Self> {
        let options = Self(core::array::from_fn(|_| words.next()));
        let is_half = |word: &&&str| word.starts_with('=') || word.ends_with('=');
        match (words.next(), options.0.iter().flatten().find(is_half)) {
            (_, Some(word)) => Err(Refusal::Word(
                word,
                "is incomplete: write name=value, without spaces",
            )),
            (Some(word), _) => Err(Refusal::Word(word, "is a word too many")),
            _ => Ok(options),
        }
    }

    fn take<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        self.0
            .iter_mut()
            .find_map(|word| read((*word)?).inspect(|_| *word = None))
    }

    fn flag(&mut self, name: &str) -> bool {
        self.take(|word| word.eq_ignore_ascii_case(name).then_some(()))
            .is_some()
    }

    fn value(&mut self, name: &str) -> Option<&'a str> {
        self.take(|word| {
            let (key, value) = word.split_once('=')?;
            key.eq_ignore_ascii_case(name).then_some(value)
        })
    }

    fn direction(&mut self) -> Option<Direction> {
        match (self.flag("tx"), self.flag("rx")) {
            (true, false) => Some(Direction::Tx),
            (false, true) => Some(Direction::Rx),
            _ => None,
        }
    }

    fn when(&mut self) -> Parsed<'a, Option<When>> {
        Ok(Some(
            match (self.value("nth"), self.value("every"), self.value("share")) {
                (None, None, None) => return Ok(None),
                (Some(word), None, None) => nth(word)?,
                (None, Some(word), None) => When::Every(positive(word)?),
                (None, None, Some(word)) => {
                    let seed = self.value("seed").unwrap_or("0");
                    let refusal = Refusal::Word(seed, "is no whole number");
                    When::Share(share(word)?, integer(seed).ok_or(refusal)?)
                }
                _ => {
                    return Err(Refusal::Line(
                        "it has more than one of nth, every and share",
                    ))
                }
            },
        ))
    }

    fn opcodes(&mut self, action: Action) -> Parsed<'a, Opcodes> {
        let has_none = matches!(action, Action::Rnr | Action::FailVerb(..));
        let Some(words) = (!has_none).then(|| self.value("opcode")).flatten() else {
            return Ok(Opcodes::Any);
        };
        let opcodes = match (action, integer(words).map(u8::try_from)) {
            (Action::Packet(..), Some(Ok(byte))) => Opcodes::Exact(byte),
            (Action::Packet(..), _) => classes(words, &PACKETS)?,
            _ => classes(words, &REQUESTS)?,
        };
        match (action, opcodes) {
            (Action::FailRequest(_), Opcodes::Classes(bits))
                if bits & Class::Receive.bit() != 0 =>
            {
                Err(Refusal::Line(
                    "only requests of the send queue can be failed",
                ))
            }
            _ => Ok(opcodes),
        }
    }

    /// Refuses a word that has not been taken.
    fn finish(self, action: Action) -> Parsed<'a, ()> {
        let choices: &'static &str = match action {
            Action::Packet(..) => &"each once: tx, rx, qp=, opcode=, and nth=, every= or share= with seed=",
            Action::FailRequest(_) => &"each once: status=, qp=, opcode=, and nth=, every= or share= with seed=",
            Action::Rnr => &"each once: qp=, and nth=, every= or share= with seed=",
            Action::FailVerb(..) => &"each once: errno=, qp= if the verb has one, and nth=, every= or share= with seed=",
            Action::Raise(_) => &"each once: qp=, opcode=, for= with PORT_ERR, and nth=, every= or share= with seed=",
        };
        let left = self.0.into_iter().flatten().next();
        left.map_or(Ok(()), |word| {
            Err(Refusal::Unknown(word, "option of this rule", choices))
        })
    }
}

/// The action `name`, which for some has an `object`.
fn action<'a>(name: &'a str, object: &'a str, options: &mut Options<'a>) -> Parsed<'a, Action> {
    let is = |word: &str| name.eq_ignore_ascii_case(word);
    Ok(if is("drop") {
        Action::Packet(Fate::Drop, options.direction())
    } else if is("duplicate") {
        Action::Packet(Fate::Duplicate, options.direction())
    } else if is("corrupt") {
        Action::Packet(Fate::Corrupt, options.direction())
    } else if is("delay") {
        Action::Packet(Fate::Delay(time(object)?), options.direction())
    } else if is("rnr") {
        Action::Rnr
    } else if is("fail") && object.eq_ignore_ascii_case("request") {
        let status = options.value("status").unwrap_or_default();
        Action::FailRequest(named(status, "status", &STATUSES)?)
    } else if is("fail") {
        let verb = named(object, "verb, nor the word request", &VERBS)?;
        Action::FailVerb(verb, errno(options.value("errno").unwrap_or_default())?)
    } else if is("raise") {
        Action::Raise(match named(object, "event", &EVENTS)? {
            Event::PortDown(_) => Event::PortDown(options.value("for").map(time).transpose()?),
            event => event,
        })
    } else {
        let choices = &"drop, duplicate, corrupt, delay, rnr, fail, raise, clear";
        return Err(Refusal::Unknown(name, "action", choices));
    })
}

/// Reads a [`printable_line`].
pub(crate) fn command(line: &str) -> Parsed<'_, Command> {
    let mut words = line.split_ascii_whitespace();
    let name = words.next().unwrap_or_default();
    let is = |word: &str| name.eq_ignore_ascii_case(word);
    if is("clear") {
        let extra = words
            .next()
            .map(|word| Refusal::Word(word, "is a word too many"));
        return extra.map_or(Ok(Command::Clear), Err);
    }
    let has_object = ["delay", "fail", "raise"].into_iter().any(is);
    let object = has_object
        .then(|| words.next())
        .flatten()
        .unwrap_or_default();
    let mut options = Options::new(words)?;
    let action = action(name, object, &mut options)?;

    let has_qp = match action {
        Action::FailVerb(verb, _) => {
            matches!(verb, Verb::ModifyQp | Verb::QueryQp | Verb::AttachMcast)
        }
        _ => true,
    };
    let qp = has_qp
        .then(|| options.value("qp"))
        .flatten()
        .map(qp)
        .transpose()?;
    let (opcodes, when) = (options.opcodes(action)?, options.when()?);
    options.finish(action)?;
    let when = match (when, action) {
        (Some(when), _) => when,
        (None, Action::Raise(event)) => {
            if opcodes != Opcodes::Any || (qp.is_some() && !event.is_of_qp()) {
                return Err(Refusal::Line(
                    "it picks requests, and does not say at which: add nth=, every= or share=",
                ));
            }
            When::Now
        }
        (None, _) => When::Every(1),
    };
    Ok(Command::Add(Rule {
        action,
        qp,
        opcodes,
        when,
    }))
}
