//! Decides which environment variables are sent to the server without `--env`. Any other may hold a secret.

use crate::Ticket;
use std::ffi::{OsStr, OsString};
use std::path::Path;

// In these lists, `*` stands for any ending.

const CUDA: &str = "CUBLAS_* CUBLASLT_* CUDA_* CUDNN_* CUFFT_* CUPTI_* CUSOLVER_* CUSOLVERDN_* CUSPARSE_* CUSPARSELT_* \
    CUTENSOR_* NCCL_* NVCC_* NVIDIA_TF32_OVERRIDE NVSHMEM_* WARPSTEP_*";
/// Terraform shares TensorFlow's prefix, and keeps passwords under it.
const FRAMEWORKS: &str = "CUPY_* JAX_* KOKKOS_* MKL_NUM_THREADS NUMBA_* OMP_* OPENBLAS_NUM_THREADS PYTHONHASHSEED \
    PYTHONIOENCODING PYTHONUNBUFFERED PYTHONUTF8 PYTORCH_* TF_CPP_* TF_CUDNN_* TF_DETERMINISTIC_OPS TF_ENABLE_* \
    TF_FORCE_GPU_ALLOW_GROWTH TF_GPU_* TF_XLA_FLAGS TORCH_* TORCHDYNAMO_* TORCHINDUCTOR_* TRITON_* XLA_*";
/// The categories are listed, since people pass anything through ssh under the prefix `LC_`.
const LOCALE: &str = "LANG LANGUAGE LC_ADDRESS LC_ALL LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT LC_MESSAGES \
    LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME TZ CLICOLOR CLICOLOR_FORCE COLORTERM NO_COLOR TERM";

/// A variable whose name contains one of these is taken for a secret.
const SECRET_PARTS: &str =
    "AUTH BEARER CERT COOKIE CRED KEY LICENSE PASSPHRASE PASSW PRIVATE SECRET TICKET TOKEN WEBHOOK";
/// These count only between underscores, since harmless words contain them.
const SECRET_WORDS: &str = "DSN JWT LOGIN PASS PAT PW PWD";
/// If a name has one of these endings, an absolute path in its value means something only on the client.
const PATH_ENDINGS: &str = "DIR DIRECTORY HOME PATH ROOT";

fn is_listed(name: &str) -> bool {
    let matches = |pattern: &str| pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start));
    [CUDA, FRAMEWORKS, LOCALE].iter().flat_map(|list| list.split_whitespace()).any(matches)
}

/// Whether the name is that of a credential, or the value holds a ticket or a URL with a login or a query.
pub fn is_secret(name: &OsStr, value: &OsStr) -> bool {
    let name = name.to_string_lossy().to_uppercase();
    let value = value.to_string_lossy();
    let has_login = value.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '?']));
    SECRET_PARTS.split_whitespace().any(|part| name.contains(part))
        || name.split('_').any(|word| SECRET_WORDS.split_whitespace().any(|secret| secret == word))
        || name == "WARPSTEP_REMOTE"
        || value.contains(Ticket::SCHEME)
        || has_login
}

fn is_forwarded(name: &OsStr, value: &OsStr) -> bool {
    let text = name.to_string_lossy();
    let is_local_path = Path::new(value).is_absolute() && PATH_ENDINGS.split(' ').any(|ending| text.ends_with(ending));
    is_listed(&text) && !is_local_path && !is_secret(name, value)
}

/// This process's variables that configure CUDA, its frameworks, warpstep or the locale.
pub fn forwarded_by_default() -> Vec<(OsString, OsString)> {
    std::env::vars_os().filter(|(name, value)| is_forwarded(name, value)).collect()
}

#[test]
fn only_settings_are_forwarded() {
    let is_forwarded =
        |pair: &str| pair.split_once('=').is_some_and(|(name, value)| is_forwarded(name.as_ref(), value.as_ref()));
    let settings = "CUDA_LAUNCH_BLOCKING=1 CUDA_VISIBLE_DEVICES=0,1 CUBLAS_WORKSPACE_CONFIG=:4096:8 NCCL_DEBUG=INFO \
        PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True TRITON_CACHE_DIR=cache TF_CPP_MIN_LOG_LEVEL=2 LC_ALL=C TZ=UTC \
        WARPSTEP_LOG=warpstep_agent=debug,warpstep_monitor=trace";
    for pair in settings.split_whitespace() {
        assert!(is_forwarded(pair), "{pair}");
    }
    let others = "AWS_SECRET_ACCESS_KEY=x HF_TOKEN=x DATABASE=x NVIDIA_API_KEY=x CUDA_API_TOKEN=x TORCH_HUB_apikey=x \
        NCCL_PASSWORD=x TRITON_DB_PASS=x JAX_GITHUB_PAT=x TF_VAR_db=x LC_SMUGGLED=x TORCH_INDEX=https://ann:pw@host/ \
        WARPSTEP_REMOTE=ann.ticket CUDA_X=warpstep://a CUDA_HOME=/opt/cuda TRITON_CACHE_DIR=/home/ann PATH=/bin";
    for pair in others.split_whitespace() {
        assert!(!is_forwarded(pair), "{pair}");
    }
}
