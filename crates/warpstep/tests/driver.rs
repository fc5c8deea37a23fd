//! Tests the Debugger API's client without a GPU, against a fake driver and recorded traffic.

mod support;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::process::Command;
use std::rc::Rc;
use support::{WARPSTEP, program, root, skip, text};
use warpstep_engine::{DebugTarget, Session};
use warpstep_protocol::{BreakpointRequest, GpuKind, LocationSpec, Motion, StopReason};
use warpstep_real_gpu::{
    ApiArgument, ApiFunction, ApiReply, DriverRequest, DriverResponse, DriverTransport, HelperProcess,
    ProcessTransport, TranscriptReplay,
};

#[test]
fn doctor_explains_each_refusal() {
    let directory = tempfile::tempdir().unwrap();
    let doctor = |version: &str, status: &str| {
        let mut command = Command::new(&*WARPSTEP);
        command.arg("doctor").env("LD_LIBRARY_PATH", directory.path()).env("VERSION", version).env("STATUS", status);
        text(&command.output().unwrap()).lines().find(|line| line.starts_with("real GPU")).unwrap().to_string()
    };
    let library = directory.path().join("libcuda.so.1");
    std::fs::write(&library, "not a library").unwrap();
    assert!(doctor("", "").contains("no NVIDIA driver is installed"));

    std::fs::copy(program("tests/programs/fake_driver.cpp", "-shared -Xcompiler -fPIC -cudart none"), library).unwrap();
    for (version, status, expected) in [
        ("13.0.163", "0", "ready, with version 13.0.163"),
        ("13.9.200", "0", "ready, with version 13.2.172"),
        ("12.4.143", "0", "version 12.4 of the Debugger API, and warpstep supports 12.5 to 13.x; install driver 555"),
        ("14.0.210", "0", "version 14.0 of the Debugger API, and warpstep supports 12.5 to 13.x; update warpstep"),
        ("13.0.163", "0x14", "libcudadebugger.so.1"),
        ("13.0.163", "0x18", "drives a display"),
        ("13.0.163", "0x20", "reboot"),
        ("13.0.163", "0x27", "sees no GPU"),
        ("13.0.163", "0x2e", "MPS"),
        ("13.0.163", "0x77", "CUDBGResult 0x77"),
    ] {
        let line = doctor(version, status);
        assert!(line.contains(expected), "{line}");
    }
}

#[test]
fn an_interrupt_does_not_halt_a_program_that_has_exited() {
    let directory = tempfile::tempdir().unwrap();
    let driver = program("tests/programs/fake_driver.cpp", "-shared -Xcompiler -fPIC -cudart none");
    std::fs::copy(driver, directory.path().join("libcuda.so.1")).unwrap();
    let mut helper = Command::new(&*WARPSTEP);
    helper.arg("driver-helper").env("LD_LIBRARY_PATH", directory.path()).env("VERSION", "13.0.163").env("STATUS", "0");
    let mut command = Command::new("true");
    command.stderr(std::process::Stdio::null());
    // This is what gdb's report of the exit leaves behind. On an H100, a halt then fails with CUDBG_ERROR_INTERNAL.
    let interrupt = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(true));
    let mut process =
        ProcessTransport::launch(HelperProcess::open(helper).unwrap(), command, &[], Vec::new(), false, interrupt)
            .unwrap();
    let status = format!("/proc/{}/status", process.process_id().unwrap());
    support::eventually(|| std::fs::read_to_string(&status).unwrap().contains("zombie"));
    let responses = process.exchange(vec![DriverRequest::Wait]).unwrap();
    assert!(
        matches!(responses[..], [DriverResponse::Exited(warpstep_gpu_interface::ProgramExit::Code(0))]),
        "{responses:?}"
    );
}

#[test]
fn our_structures_and_slots_agree_with_the_headers() {
    let Some(headers) = std::env::var_os("WARPSTEP_TEST_DEBUGGER_HEADERS") else {
        return skip("WARPSTEP_TEST_DEBUGGER_HEADERS does not name the include directory of cuda-gdb 13.2");
    };
    let source = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    let includes = "#include <cstddef>\n#include <cudadebugger.h>\n#include <cudacoredump.h>\n";
    std::fs::write(&source, format!("{includes}{}", warpstep_real_gpu::assertions())).unwrap();
    let output = Command::new("g++")
        .args(["-std=c++17", "-fsyntax-only", "-I"])
        .arg(headers)
        .arg(source.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", text(&output));
}

/// A port that presents a transcript's one device as device 1, beside a device 0 that has a context and no work.
struct TwoDevices {
    transcript: TranscriptReplay,
    has_announced: bool,
    held_back: Option<DriverResponse>,
    idle_calls: Rc<RefCell<BTreeSet<String>>>,
}

impl TwoDevices {
    fn answer(&mut self, mut request: DriverRequest) -> warpstep_real_gpu::Result<DriverResponse> {
        let words = |words: &[u32]| {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            Ok(DriverResponse::Reply(ApiReply { status: 0, outputs: vec![bytes.into()] }))
        };
        let (DriverRequest::Call(call) | DriverRequest::Step(call)) = &mut request else {
            return Ok(self.transcript.exchange(vec![request])?.remove(0));
        };
        let slot = call.slot;
        let name = format!("{:?}", call.slot);
        let has_device = !matches!(
            slot,
            ApiFunction::getNextEvent | ApiFunction::setKernelLaunchNotificationMode | ApiFunction::readGlobalMemory
        );
        match (slot, call.arguments.first_mut().filter(|_| has_device)) {
            (ApiFunction::getNumDevices, _) => return words(&[2]),
            (ApiFunction::getNextEvent, _) if let Some(event) = self.held_back.take() => return Ok(event),
            (_, Some(ApiArgument::Value(0))) if !name.starts_with("get") || slot == ApiFunction::getDeviceInfo => {
                self.idle_calls.borrow_mut().insert(name);
                // A breakpoint halts all devices, so suspending one gives `CUDBG_ERROR_SUSPENDED_DEVICE`.
                let status = if slot == ApiFunction::suspendDevice { 0x0f } else { 0 };
                // For `getDeviceInfo`: a header of 8 bytes, with no SM.
                return Ok(DriverResponse::Reply(ApiReply { status, outputs: vec![vec![].into(), vec![8].into()] }));
            }
            (_, Some(device)) => *device = ApiArgument::Value(0),
            _ => {}
        }
        let mut response = self.transcript.exchange(vec![request])?.remove(0);
        // Every event except a halt begins with its device.
        if let (ApiFunction::getNextEvent, DriverResponse::Reply(ApiReply { status: 0, outputs })) =
            (slot, &mut response)
            && outputs[0].len() > 8
        {
            outputs[0][4] = 1;
            if !std::mem::replace(&mut self.has_announced, true) {
                self.held_back = Some(response);
                // A context is created on device 0.
                return words(&[7, 0, 0, 1]);
            }
        }
        Ok(response)
    }
}

impl DriverTransport for TwoDevices {
    fn exchange(&mut self, requests: Vec<DriverRequest>) -> warpstep_real_gpu::Result<Vec<DriverResponse>> {
        requests.into_iter().map(|request| self.answer(request)).collect()
    }
}

#[test]
fn a_kernel_on_the_second_device_is_debugged() {
    let idle_calls = Rc::<RefCell<BTreeSet<_>>>::default();
    let calls = idle_calls.clone();
    let connect = Box::new(move |_| {
        let transcript = TranscriptReplay::open(&root().join("tests/hardware/transcripts/needle-1-2.api")).unwrap();
        Ok(warpstep_real_gpu::debug_live_gpu(
            Box::new(TwoDevices { transcript, has_announced: false, held_back: None, idle_calls: calls.clone() }),
            false,
        ))
    });
    let target = DebugTarget {
        is_launcher: false,
        kind: GpuKind::Launched,
        executable: "".into(),
        connect,
        nvdisasm: None,
        driver_version: None,
        gdb: None,
        signals: Default::default(),
    };
    let mut session = Session::new(target, true, Box::new(drop));
    let location = LocationSpec::Line { file: Some("needle.cu".into()), number: 12 };
    session
        .add_breakpoint(BreakpointRequest { condition: Some("y < 0".into()), ..BreakpointRequest::at(location) })
        .unwrap();

    let focus = session.start(None).unwrap().new_focus.unwrap();
    assert_eq!((focus.launch.device, focus.lane.warp.device, session.devices().unwrap().len()), (1, 1, 2));
    assert_eq!(session.evaluate("y", None).unwrap(), "-9");
    session.execute("y = 3").unwrap();
    assert!(matches!(session.proceed(Motion::Continue).unwrap().reason, StopReason::Exited { .. }));
    // The other device is halted and resumed too, and gets no breakpoint.
    assert_eq!(
        Vec::from_iter(idle_calls.take()),
        ["getDeviceInfo", "readDeviceExceptionState", "resumeDevice", "suspendDevice"]
    );
}
