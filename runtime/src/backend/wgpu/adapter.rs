//! Chooses an adapter, and opens a device with as much as it offers.

use tokmill_shaders::Features;
use wgpu::{DeviceType, DownlevelFlags, Limits};

use super::{
    dx12::{self, Compiler},
    matrices,
};
use crate::{
    Result,
    backend::gpu::profile::{Class, Dialect, Profile, Vendor},
    error::{ensure, error},
};

/// Metal's compiler is part of the system, whose version is here.
const SYSTEM_VERSION: &str = "/System/Library/CoreServices/SystemVersion.plist";
/// The lanes in a subgroup of every Apple GPU. wgpu gives the range of all that Metal runs on.
const APPLE_LANES: u32 = 32;
/// WebGPU promises no narrower subgroup, and the kernels take none.
const MIN_USEFUL_LANES: u32 = 4;
/// What the GEMM on cooperative matrices needs of workgroup memory.
const MATRIX_TILE_BYTES: u32 = 24 << 10;

/// What to ask of a device. Tests ask for less, to run the paths that lesser devices take.
#[derive(Clone, Debug)]
pub(in crate::backend) struct Request {
    pub hardware_only: bool,
    /// Whether to take only a GPU that can run the hand-written MSL.
    pub metal: bool,
    /// Each is used only if the adapter has it.
    pub matrices: bool,
    pub subgroups: bool,
    pub packed_dot: bool,
    /// `None` takes the adapter's own.
    pub limits: Option<Limits>,
}

pub(super) struct Opened {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub profile: Profile,
    /// It is the app's, and so are its handlers of errors and of loss.
    pub borrowed: bool,
    /// Only DX12 has one, and an app does not tell which it chose.
    pub compiler: Option<Compiler>,
}

#[cfg(not(target_family = "wasm"))]
impl Opened {
    pub fn borrowed(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let info = device.adapter_info();
        let name = usable_name(&info, None)?;
        let limits = device.limits();
        let least = Limits::default();
        let is_able = limits.max_compute_invocations_per_workgroup >= least.max_compute_invocations_per_workgroup
            && limits.max_compute_workgroup_storage_size >= least.max_compute_workgroup_storage_size
            && limits.max_storage_buffers_per_shader_stage >= least.max_storage_buffers_per_shader_stage;
        ensure!(is_able, Unavailable, "{name} was opened with compute limits below wgpu's defaults");
        // Natively, naga writes the packed dot product out where a device lacks it. Only an adapter lists matrices.
        let features =
            Features { subgroup_lanes: subgroup_lanes(device.features(), &info), packed_dot: true, matrices: None };
        Ok(Self { device, queue, profile: profile(name, &info, features, false), borrowed: true, compiler: None })
    }
}

impl Request {
    /// Asks for everything, less what `TOKMILL_WGPU_WITHOUT` lists.
    pub fn new(hardware_only: bool, metal: bool) -> Result<Self> {
        const NAMES: [&str; 5] = ["f16", "matrices", "subgroups", "packed-dot", "large-limits"];
        let listed = std::env::var("TOKMILL_WGPU_WITHOUT").unwrap_or_default();
        let without: Vec<_> = listed.split(',').filter(|name| !name.is_empty()).collect();
        let known = without.iter().all(|name| NAMES.contains(name));
        ensure!(known, InvalidInput, "TOKMILL_WGPU_WITHOUT is {listed}, but can list only {}", NAMES.join(", "));
        let [f16, matrices, subgroups, packed_dot, large_limits] = NAMES.map(|name| !without.contains(&name));
        let limits = (!large_limits).then(Limits::default);
        Ok(Self { hardware_only, metal, matrices: matrices && f16, subgroups, packed_dot, limits })
    }

    pub(super) async fn open(self) -> Result<Opened> {
        ensure!(!self.metal || cfg!(target_vendor = "apple"), Unavailable, "only Apple's systems have Metal");
        let (instance, adapter, compiler) = instance_and_adapter().await?;
        let info = adapter.get_info();
        let name = usable_name(&info, compiler)?;
        let is_software = info.device_type == DeviceType::Cpu;
        ensure!(!(is_software && self.hardware_only), Unavailable, "{name} is a software adapter");

        // The kernels need 32 lanes and `simdgroup_matrix`, which wgpu reports as cooperative matrices.
        let needed = wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX | wgpu::Features::PASSTHROUGH_SHADERS;
        let runs_msl = is_apple_silicon(&info) && adapter.features().contains(needed);
        ensure!(runs_msl || !self.metal, Unavailable, "the Metal kernels need an Apple M1, A14 or later, not {name}");

        let required_limits = self.limits.unwrap_or_else(|| adapter.limits());
        let subgroup_lanes = if self.subgroups { subgroup_lanes(adapter.features(), &info) } else { 1 };
        let has_room = required_limits.max_compute_workgroup_storage_size >= MATRIX_TILE_BYTES;
        let wants_matrices = self.matrices && !self.metal && subgroup_lanes > 1 && has_room;
        let most_lanes = if is_apple_silicon(&info) { APPLE_LANES } else { info.subgroup_max_size };
        let language = instance.wgsl_language_features();
        let features = Features {
            subgroup_lanes,
            packed_dot: self.packed_dot && language.contains(wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct),
            matrices: if wants_matrices { matrices::of(&adapter, most_lanes) } else { None },
        };
        let mut descriptor = wgpu::DeviceDescriptor { label: Some("tokmill"), required_limits, ..Default::default() };
        descriptor.required_features.set(wgpu::Features::SUBGROUP, features.has_subgroups());
        descriptor.required_features.set(wgpu::Features::PASSTHROUGH_SHADERS, self.metal);
        if features.matrices.is_some() {
            descriptor.required_features |=
                wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX | wgpu::Features::SHADER_F16;
            // SAFETY: one kernel uses them, with a shape that the adapter lists, and it is checked before it is trusted.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let (device, queue) =
            adapter.request_device(&descriptor).await.map_err(|cause| error!(Device, "cannot open {name}: {cause}"))?;
        Ok(Opened { device, queue, profile: profile(name, &info, features, self.metal), borrowed: false, compiler })
    }
}

async fn instance_and_adapter() -> Result<(wgpu::Instance, wgpu::Adapter, Option<Compiler>)> {
    // wgpu turns on Vulkan's validation in debug builds, which an embedding app has not asked for.
    let settings = || {
        let plain = wgpu::InstanceDescriptor::new_without_display_handle();
        wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), ..plain }.with_env()
    };
    let instance = wgpu::Instance::new(if cfg!(windows) { dx12::for_listing(settings()) } else { settings() });
    let adapter = best_adapter(&instance).await?;
    if !(cfg!(windows) && adapter.get_info().backend == wgpu::Backend::Dx12) {
        return Ok((instance, adapter, None));
    }
    // An instance lacks the GPU if its compiler cannot be loaded, or is too new for the driver.
    let name = adapter.get_info().name;
    for (compiler, settings) in dx12::attempts(settings) {
        let instance = wgpu::Instance::new(settings);
        if let Ok(adapter) = best_adapter(&instance).await
            && adapter.get_info().name == name
        {
            return Ok((instance, adapter, Some(compiler)));
        }
    }
    Err(error!(Unavailable, "DX12 has no shader compiler for {name}"))
}

/// A virtual machine's GPU may claim what Apple's have, and lack it.
fn is_apple_silicon(info: &wgpu::AdapterInfo) -> bool {
    info.backend == wgpu::Backend::Metal && info.name.starts_with("Apple") && !info.name.contains("virtual")
}

fn subgroup_lanes(features: wgpu::Features, info: &wgpu::AdapterInfo) -> u32 {
    let lanes = if is_apple_silicon(info) { APPLE_LANES } else { info.subgroup_min_size };
    if features.contains(wgpu::Features::SUBGROUP) && lanes >= MIN_USEFUL_LANES { lanes } else { 1 }
}

fn profile(name: String, info: &wgpu::AdapterInfo, features: Features, metal: bool) -> Profile {
    let class = match info.device_type {
        DeviceType::DiscreteGpu => Class::Discrete,
        DeviceType::IntegratedGpu => Class::Integrated,
        DeviceType::Cpu => Class::Software,
        DeviceType::VirtualGpu | DeviceType::Other => Class::Unknown,
    };
    // These are PCI vendor ids, apart from Mesa's, which Khronos gives out.
    let vendor = match info.vendor {
        _ if info.name.starts_with("Apple") => Vendor::Apple,
        0x1002 => Vendor::Amd,
        0x8086 => Vendor::Intel,
        0x10de => Vendor::Nvidia,
        0x10005 => Vendor::Mesa,
        _ => Vendor::Other,
    };
    let name = if class == Class::Software { format!("{name}, in software") } else { name };
    let system = if cfg!(target_vendor = "apple") { std::fs::read_to_string(SYSTEM_VERSION).ok() } else { None };
    let identity = format!("{name} {features:?} {metal} {}", system.unwrap_or_default());
    Profile { name, identity, features, dialect: metal.then_some(Dialect::Metal), class, vendor, saturating_groups: 0 }
}

/// Fails for an adapter that is known to give wrong results.
fn usable_name(info: &wgpu::AdapterInfo, compiler: Option<Compiler>) -> Result<String> {
    let name = match info.backend {
        // Browsers keep the name to themselves.
        wgpu::Backend::BrowserWebGpu if info.name.is_empty() => "the WebGPU adapter".into(),
        wgpu::Backend::Dx12 if cfg!(windows) => {
            let compiler = compiler.map(|compiler| format!(", {}", compiler.name())).unwrap_or_default();
            format!("{} (DX12 {}{compiler})", info.name, info.driver)
        }
        backend => format!("{} ({})", info.name, format!("{backend:?} {}", info.driver_info).trim()),
    };
    ensure!(
        !cuts_loops_short(info),
        Unavailable,
        "{name} ends long loops early and so gives wrong results; update Mesa"
    );
    Ok(name)
}

/// Takes a discrete GPU before an integrated one, and software last. `WGPU_ADAPTER_NAME` narrows the choice.
async fn best_adapter(instance: &wgpu::Instance) -> Result<wgpu::Adapter> {
    const ORDER: [DeviceType; 4] =
        [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
    if cfg!(target_family = "wasm") {
        let options = wgpu::RequestAdapterOptions {
            power_preference: wgpu::PowerPreference::HighPerformance,
            ..Default::default()
        };
        return instance
            .request_adapter(&options)
            .await
            .map_err(|_| error!(Unavailable, "the browser offers no WebGPU adapter"));
    }
    let mut adapters = instance.enumerate_adapters(wgpu::Backends::all()).await;
    ensure!(!adapters.is_empty(), Unavailable, "no GPU with a Vulkan, Metal or DX12 driver was found");
    adapters.retain(|adapter| adapter.get_downlevel_capabilities().flags.contains(DownlevelFlags::COMPUTE_SHADERS));
    ensure!(!adapters.is_empty(), Unavailable, "no GPU here can run WebGPU compute shaders");
    let asked = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default().to_lowercase();
    adapters.retain(|adapter| adapter.get_info().name.to_lowercase().contains(&asked));
    let rank = |adapter: &wgpu::Adapter| {
        let info = adapter.get_info();
        let by_type = ORDER.iter().position(|&kind| kind == info.device_type).unwrap_or(ORDER.len());
        // Most GPUs on Windows are listed twice. Vulkan needs no HLSL compiler, and has cooperative matrices.
        (by_type, cuts_loops_short(&info), info.backend == wgpu::Backend::Dx12)
    };
    adapters
        .into_iter()
        .min_by_key(rank)
        .ok_or_else(|| error!(Unavailable, "no adapter matches WGPU_ADAPTER_NAME={asked}"))
}

/// lavapipe in Mesa 22 stops an invocation's loops after 65,535 iterations in all.
fn cuts_loops_short(info: &wgpu::AdapterInfo) -> bool {
    let major =
        info.driver_info.strip_prefix("Mesa ").and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    info.device_type == DeviceType::Cpu && major.is_some_and(|major| major <= 22)
}
