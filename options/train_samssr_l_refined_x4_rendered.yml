# Trains the bundled `samssr_l_refined_x4` on rendered scenes only.
name: samssr_l_refined_x4_rendered
model_type: LFSRModel
scale: 4
num_gpu: auto
manual_seed: 0

datasets:
  train:
    name: endless rendered scenes
    type: LFSyntheticDataset
    grey: true  # the network takes only luma, and grayscale renders faster
    seed: 2
    ang_res: 5
    gt_size: 128
    max_disparity: 12
    patches_per_scene: 2
    pool_size: 16
    reuse: 8
    reuse_pool: 128
    batch_size_per_gpu: 4
    num_worker_per_gpu: 3  # use 0 when training on a CPU
  val:
    name: rendered
    type: LFSyntheticDataset
    num_scenes: 16
    gt_size: 128

network_g:
  type: ShearAttention
  # Flipped passes replace the paper's half-pixel shears, which resample an aliased input.
  disparities: [-1, 0, 0, 0, 1]
  flips: [3, 0, 1, 2, 3]

path:
  pretrain_network_g: samssr_l_x4

train:
  total_iter: 3000
  precision: auto
  warmup_iter: 100
  optim_g:
    type: Muon
    lr: 0.01
    adam_lr: 3e-3
    momentum: 0.9
    weight_decay: 0.02
  scheduler:
    type: LinearDecayLR
    hold: 0.2
  pixel_opt:
    type: LumaChromaLoss

val:
  val_freq: 3000

logger:
  print_freq: 100
  save_checkpoint_freq: 1000
  use_tb_logger: true
