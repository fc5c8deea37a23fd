//! The value of `--arch`: a GPU architecture such as `sm_90`.

/// Every compute capability that CUDA 12 or 13 builds for.
const KNOWN_ARCHITECTURES: [u32; 21] =
    [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arch {
    /// 90 for compute capability 9.0.
    pub number: u32,
    /// nvcc's `a` or `f`, for the features of one architecture or one family.
    suffix: Option<char>,
}

impl From<u32> for Arch {
    fn from(number: u32) -> Arch {
        Arch { number, suffix: None }
    }
}

impl std::str::FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Arch, String> {
        let text = text.trim().to_ascii_lowercase().replace('.', "");
        let digits = text.trim_start_matches("sm_").trim_start_matches("compute_");
        let suffix = digits.chars().last().filter(|last| ['a', 'f'].contains(last));
        let number = digits.strip_suffix(['a', 'f']).unwrap_or(digits).parse().ok();
        match number.filter(|number| KNOWN_ARCHITECTURES.contains(number)) {
            Some(number) => Ok(Arch { number, suffix }),
            None => Err(format!(
                "give one of {}",
                KNOWN_ARCHITECTURES.map(|number| Arch::from(number).to_string()).join(", ")
            )),
        }
    }
}

impl std::fmt::Display for Arch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "sm_{}{}", self.number, String::from_iter(self.suffix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_architecture_is_read_as_users_write_it() {
        for (text, name) in [("sm_80", "sm_80"), ("SM_90A", "sm_90a"), ("compute_120", "sm_120"), ("8.6", "sm_86")] {
            assert_eq!(text.parse::<Arch>().unwrap().to_string(), name);
        }
        for text in ["", "sm_", "sm_91", "native", "sm_90aa"] {
            assert!(text.parse::<Arch>().unwrap_err().contains("sm_90, sm_100"), "{text}");
        }
    }
}
