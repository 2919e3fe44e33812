//! The body of a batch, for MPUB and for binary `/mpub`: a count, then each message after its
//! length. It is read as it arrives, so nothing is allocated for what a length only claims.

use weirmq_engine::Runs;

use crate::Options;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BadBatch {
    Body(String),
    Message(String),
}

#[derive(Default)]
pub(crate) struct Members {
    /// `None` until the count has been read.
    left: Option<u32>,
    pub runs: Runs,
}

/// Checks a length prefix, which is signed.
#[inline]
pub(crate) fn length(prefix: [u8; 4], limit: u64, flag: &str) -> Result<usize, String> {
    match i32::from_be_bytes(prefix) {
        len if len > 0 && len as u64 <= limit => Ok(len as usize),
        len => Err(bad_length(len, limit, flag)),
    }
}

#[cold]
fn bad_length(len: i32, limit: u64, flag: &str) -> String {
    if len > 0 {
        format!("too big: {len} bytes, where --{flag} is {limit}")
    } else {
        format!("has an invalid size: {len} bytes")
    }
}

impl Members {
    /// Consumes the messages that are whole, and says whether that was all of them.
    pub fn read(&mut self, input: &mut &[u8], options: &Options) -> Result<bool, BadBatch> {
        let left = match &mut self.left {
            Some(left) => left,
            unknown => {
                let Some((count, rest)) = input.split_first_chunk() else { return Ok(false) };
                // The smallest message takes five bytes.
                let (count, most) =
                    (i32::from_be_bytes(*count), options.max_body_size.saturating_sub(4) / 5);
                if count < 1 || count as u64 > most {
                    return Err(BadBatch::Body(format!(
                        "message count {count} is not 1 to {most}"
                    )));
                }
                *input = rest;
                unknown.insert(count as u32)
            }
        };
        while *left > 0 {
            let Some((prefix, rest)) = input.split_first_chunk() else { return Ok(false) };
            let len = length(*prefix, options.max_msg_size, "max-msg-size")
                .map_err(|why| BadBatch::Message(format!("message {why}")))?;
            if self.runs.body_bytes() + len as u64 > options.max_body_size {
                let limit = options.max_body_size;
                return Err(BadBatch::Body(format!("body too big: --max-body-size is {limit}")));
            }
            let Some((body, rest)) = rest.split_at_checked(len) else { return Ok(false) };
            self.runs.push_expecting(body, ((4 + len) * *left as usize).min(input.len()));
            (*input, *left) = (rest, *left - 1);
        }
        Ok(true)
    }

    /// The error for a batch that ends here.
    pub fn cut_short(&self) -> BadBatch {
        match self.left {
            None => BadBatch::Body("body ends before the message count".into()),
            Some(left) => BadBatch::Message(format!("body ends with {left} messages to come")),
        }
    }
}
