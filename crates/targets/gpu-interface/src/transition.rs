//! Keeps the old interfaces compiling until their users have moved. To be deleted.

use crate::RegionKind;

impl From<&str> for RegionKind {
    fn from(text: &str) -> Self {
        RegionKind::Text(text.into())
    }
}

impl RegionKind {
    pub fn starts_with(&self, text: &str) -> bool {
        self.to_string().starts_with(text)
    }
}
