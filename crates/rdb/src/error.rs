/// Why a payload cannot be restored. It displays as the text that follows `ERR ` in the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("DUMP payload version or checksum are wrong")]
    VersionOrChecksum,
    #[error("Bad data format")]
    BadFormat,
    #[error("string exceeds maximum allowed size (proto-max-bulk-len)")]
    TooLong,
    #[error("DUMP payload holds a value of type {0}, and only strings can be restored")]
    UnsupportedType(&'static str),
}
