//! The framing that gRPC, grpc-web and Connect share: a flag byte, a big-endian length, and a message.

const PREFIX: usize = 5;

pub(super) fn envelope(flag: u8, payload: &[u8]) -> Vec<u8> {
    [&[flag][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

#[derive(Default)]
pub(super) struct Envelopes {
    /// The bit of the flag byte that marks the call's status, if the body carries that.
    status_flag: u8,
    /// How much of the present envelope's prefix has been read. It is zero between envelopes.
    prefix_read: usize,
    /// The length, as far as the prefix has given it. After the prefix, how much is yet to come.
    remaining: u32,
    pub(super) messages: usize,
    pub(super) has_status: bool,
    /// Where the status begins, if it begins in the bytes that were read last.
    pub(super) status_at: Option<usize>,
}

impl Envelopes {
    pub(super) fn with_status_flag(status_flag: u8) -> Self {
        Self { status_flag, ..Self::default() }
    }

    pub(super) fn is_between(&self) -> bool {
        self.prefix_read == 0
    }

    /// Returns the offset at which the last whole envelope ends.
    pub(super) fn read(&mut self, bytes: &[u8]) -> Option<usize> {
        let (mut at, mut boundary) = (0, None);
        self.status_at = None;
        while at < bytes.len() {
            if self.is_between() && bytes[at] & self.status_flag != 0 {
                (self.has_status, self.status_at) = (true, Some(at));
            } else if self.is_between() {
                self.messages += 1;
            }
            at += self.read_prefix(&bytes[at..]);
            if self.prefix_read == PREFIX {
                let taken = (bytes.len() - at).min(self.remaining as usize);
                self.remaining -= taken as u32;
                at += taken;
                if self.remaining == 0 {
                    (self.prefix_read, boundary) = (0, Some(at));
                }
            }
        }
        boundary
    }

    /// Returns how many bytes it has read. A chunk may end anywhere in a prefix.
    fn read_prefix(&mut self, bytes: &[u8]) -> usize {
        if let (0, Some([_flag, length @ ..])) = (self.prefix_read, bytes.first_chunk::<PREFIX>()) {
            (self.prefix_read, self.remaining) = (PREFIX, u32::from_be_bytes(*length));
            return PREFIX;
        }
        let prefix = &bytes[..bytes.len().min(PREFIX - self.prefix_read)];
        for &byte in prefix {
            if self.prefix_read > 0 {
                self.remaining = self.remaining * 256 + u32::from(byte);
            }
            self.prefix_read += 1;
        }
        prefix.len()
    }

    pub(super) fn forget_status(&mut self) {
        *self = Self { messages: self.messages, ..Self::with_status_flag(self.status_flag) };
    }
}
