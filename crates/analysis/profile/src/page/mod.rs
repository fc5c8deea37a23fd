//! Writes the profile as one HTML page, which needs no network.

use crate::data::Profile;

impl Profile {
    pub fn to_html(&self) -> serde_json::Result<String> {
        // Without a `<`, no name can end the script that holds the data.
        let data = serde_json::to_string(self)?.replace('<', "\\u003c");
        let scripts = [
            include_str!("common.js"),
            include_str!("timeline.js"),
            include_str!("roofline.js"),
            include_str!("page.js"),
        ];
        Ok(format!(include_str!("page.html"), style = include_str!("page.css"), script = scripts.concat(), data = data))
    }
}
