/// Why a payload cannot be restored. It displays as the text that follows `ERR ` in the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PayloadError {
    #[error("DUMP payload version or checksum are wrong")]
    VersionOrChecksum,
    #[error("Bad data format")]
    BadFormat,
    #[error("string exceeds maximum allowed size (proto-max-bulk-len)")]
    TooLong,
    #[error("DUMP payload holds a value of type {0}, which cannot be restored")]
    UnsupportedType(&'static str),
}

pub(crate) type Result<T, E = PayloadError> = std::result::Result<T, E>;

pub(crate) fn ensure(well_formed: bool) -> Result<()> {
    if well_formed { Ok(()) } else { Err(PayloadError::BadFormat) }
}
