"""Running a network on a light field: tiling, ensembles, `upscale` and ONNX export."""
