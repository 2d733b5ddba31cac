//! Measures how fast a GPU copies between two of its buffers, which bounds how fast it can decode.
//!
//! `cargo run --release --example copy-bandwidth -- cuda`, or `wgpu` or `metal`.

use std::{error::Error, time::Instant};

use tokmill_cuda::{Buffer, Card, Stream};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Several times the largest cache that a GPU has.
const BYTES: usize = 256 << 20;
const COPIES: usize = 20;

fn main() -> Result<()> {
    let seconds = match std::env::args().nth(1).as_deref() {
        Some("cuda") => on_cuda()?,
        Some("wgpu" | "metal") => pollster::block_on(on_wgpu())?,
        _ => return Err("name a back end: cuda, metal or wgpu".into()),
    };
    println!("{:.1} GB/s", (2 * BYTES * COPIES) as f64 / seconds / 1e9);
    Ok(())
}

/// The best of a few rounds, of which the first also warms the card up.
fn fastest(mut round: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..4).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        round().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

fn on_cuda() -> Result<f64> {
    let card = Card::open()?;
    let (stream, from, to) = (Stream::new(&card)?, Buffer::new(&card, BYTES)?, Buffer::new(&card, BYTES)?);
    from.write(0, &noise())?;
    fastest(|| Ok((0..COPIES).try_for_each(|_| stream.copy(&from, &to, BYTES)).and_then(|()| stream.wait())?))
}

async fn on_wgpu() -> Result<f64> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
    let wanted =
        wgpu::RequestAdapterOptions { power_preference: wgpu::PowerPreference::HighPerformance, ..Default::default() };
    let (device, queue) = instance.request_adapter(&wanted).await?.request_device(&Default::default()).await?;
    let usage = wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    let buffer = wgpu::BufferDescriptor { label: None, size: BYTES as u64, usage, mapped_at_creation: false };
    let (from, to) = (device.create_buffer(&buffer), device.create_buffer(&buffer));
    queue.write_buffer(&from, 0, &noise());
    fastest(|| {
        let mut encoder = device.create_command_encoder(&Default::default());
        (0..COPIES).for_each(|_| encoder.copy_buffer_to_buffer(&from, 0, &to, 0, BYTES as u64));
        queue.submit([encoder.finish()]);
        Ok(device.poll(wgpu::PollType::wait_indefinitely()).map(drop)?)
    })
}

/// A card may compress zeros.
fn noise() -> Vec<u8> {
    (0..BYTES as u32 / 4).flat_map(|index| index.wrapping_mul(0x9e37_79b9).to_le_bytes()).collect()
}
