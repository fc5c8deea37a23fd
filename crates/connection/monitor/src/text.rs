//! Arguments, variables and names, in a form that every system reads.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::ffi::OsString;
use warpstep_system::files::text_from_bytes;

/// This travels as bytes: as they are from Linux, and as UTF-8 from Windows. Linux could not read Windows's own form.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "ByteBuf", into = "ByteBuf")]
pub struct SentText(pub OsString);

impl From<ByteBuf> for SentText {
    fn from(bytes: ByteBuf) -> SentText {
        SentText(text_from_bytes(&bytes))
    }
}

impl From<SentText> for ByteBuf {
    fn from(text: SentText) -> ByteBuf {
        text.0.into_encoded_bytes().into()
    }
}
