//! Chooses an adapter, and opens a device with as much as it offers.

use tokmill_shaders::Features;
use wgpu::{DeviceType, DownlevelFlags, Limits};

use crate::{
    Result,
    error::{ensure, error},
};

/// What to ask of a device. Tests ask for less, to run the paths that lesser devices take.
#[derive(Clone, Debug)]
pub(in crate::backend) struct Request {
    pub hardware_only: bool,
    /// Takes only a GPU that can run the hand-written MSL.
    pub metal: bool,
    /// Each is used only if the adapter has it.
    pub features: Features,
    /// `None` takes the adapter's own.
    pub limits: Option<Limits>,
}

pub(super) struct Opened {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub features: Features,
    pub name: String,
    pub metal: bool,
    /// It is the app's, and so are its handlers of errors and of loss.
    pub borrowed: bool,
}

#[cfg(not(target_family = "wasm"))]
impl Opened {
    pub fn borrowed(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        let (info, has) = (device.adapter_info(), |feature| device.features().contains(feature));
        let (name, limits, least) = (usable_name(&info)?, device.limits(), Limits::default());
        let is_able = limits.max_compute_invocations_per_workgroup >= least.max_compute_invocations_per_workgroup
            && limits.max_compute_workgroup_storage_size >= least.max_compute_workgroup_storage_size
            && limits.max_storage_buffers_per_shader_stage >= least.max_storage_buffers_per_shader_stage;
        ensure!(is_able, Unavailable, "{name} was opened with compute limits below wgpu's defaults");
        let subgroups = has(wgpu::Features::SUBGROUP) && info.subgroup_min_size >= 4;
        // Natively, naga writes the packed dot product out where a device lacks it.
        let features = Features { f16: has(wgpu::Features::SHADER_F16), subgroups, packed_dot: true };
        Ok(Self { device, queue, features, name: marked(name, &info), metal: false, borrowed: true })
    }
}

impl Request {
    /// Everything, less what `TOKMILL_WGPU_WITHOUT` lists.
    pub fn new(hardware_only: bool, metal: bool) -> Result<Self> {
        const NAMES: [&str; 4] = ["f16", "subgroups", "packed-dot", "large-limits"];
        let listed = std::env::var("TOKMILL_WGPU_WITHOUT").unwrap_or_default();
        let without: Vec<_> = listed.split(',').filter(|name| !name.is_empty()).collect();
        let known = without.iter().all(|name| NAMES.contains(name));
        ensure!(known, InvalidInput, "TOKMILL_WGPU_WITHOUT is {listed}, but can list only {}", NAMES.join(", "));
        let [f16, subgroups, packed_dot, large_limits] = NAMES.map(|name| !without.contains(&name));
        Ok(Self {
            hardware_only,
            metal,
            features: Features { f16, subgroups, packed_dot },
            limits: (!large_limits).then(Limits::default),
        })
    }

    pub(super) async fn open(self) -> Result<Opened> {
        ensure!(!self.metal || cfg!(target_vendor = "apple"), Unavailable, "only Apple's systems have Metal");
        // wgpu turns on Vulkan's validation in debug builds, which an embedding app has not asked for.
        let settings = wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        };
        let instance = wgpu::Instance::new(settings.with_env());
        let adapter = best_adapter(&instance).await?;
        let info = adapter.get_info();
        let name = usable_name(&info)?;
        let is_software = info.device_type == DeviceType::Cpu;
        ensure!(!(is_software && self.hardware_only), Unavailable, "{name} is a software adapter");

        let has = |feature| adapter.features().contains(feature);
        // The kernels need 32 lanes and `simdgroup_matrix`, which wgpu reports as cooperative matrices.
        // A virtual machine's GPU may claim them and have neither.
        let runs_msl = info.backend == wgpu::Backend::Metal
            && info.name.starts_with("Apple")
            && !info.name.contains("virtual")
            && has(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX | wgpu::Features::PASSTHROUGH_SHADERS);
        ensure!(runs_msl || !self.metal, Unavailable, "the Metal kernels need an Apple M1, A14 or later, not {name}");
        let features = Features {
            f16: self.features.f16 && has(wgpu::Features::SHADER_F16),
            subgroups: self.features.subgroups && has(wgpu::Features::SUBGROUP) && info.subgroup_min_size >= 4,
            packed_dot: self.features.packed_dot
                && instance.wgsl_language_features().contains(wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct),
        };
        let mut required_features = wgpu::Features::empty();
        required_features.set(wgpu::Features::SHADER_F16, features.f16);
        required_features.set(wgpu::Features::SUBGROUP, features.subgroups);
        required_features.set(wgpu::Features::PASSTHROUGH_SHADERS, self.metal);
        let required_limits = self.limits.unwrap_or_else(|| adapter.limits());
        let descriptor =
            wgpu::DeviceDescriptor { label: Some("tokmill"), required_features, required_limits, ..Default::default() };
        let (device, queue) =
            adapter.request_device(&descriptor).await.map_err(|cause| error!(Device, "cannot open {name}: {cause}"))?;
        Ok(Opened { device, queue, features, name: marked(name, &info), metal: self.metal, borrowed: false })
    }
}

/// Fails for an adapter that is known to give wrong results.
fn usable_name(info: &wgpu::AdapterInfo) -> Result<String> {
    let name = match info.backend {
        // Browsers keep the name to themselves.
        wgpu::Backend::BrowserWebGpu if info.name.is_empty() => "the WebGPU adapter".into(),
        backend => format!("{} ({})", info.name, format!("{backend:?} {}", info.driver_info).trim()),
    };
    ensure!(
        !cuts_loops_short(info),
        Unavailable,
        "{name} ends long loops early and so gives wrong results; update Mesa"
    );
    Ok(name)
}

fn marked(name: String, info: &wgpu::AdapterInfo) -> String {
    if info.device_type == DeviceType::Cpu { format!("{name}, in software") } else { name }
}

/// A discrete GPU before an integrated one, and software last. `WGPU_ADAPTER_NAME` narrows the choice.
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
        (ORDER.iter().position(|&kind| kind == info.device_type).unwrap_or(ORDER.len()), cuts_loops_short(&info))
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
