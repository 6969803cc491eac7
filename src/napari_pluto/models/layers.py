"""The convolutions that the heads are built of."""

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


class Convolution(nn.Sequential):
    # Batch norm uses fixed statistics at inference, so a result never depends on its tile.
    def __init__(self, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> None:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Sequential):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__(*(Convolution(width, width) for _ in range(depth)))

    def forward(self, input: Tensor) -> Tensor:
        change = super().forward(input)
        return input + change if change.requires_grad else change.add_(input)


def fuse_norms(network: nn.Module) -> None:
    """Fold batch norm into the convolutions. The network can no longer be trained or saved."""
    for layer in network.eval().modules():
        if isinstance(layer, Convolution):
            convolution, norm, _ = layer
            assert isinstance(convolution, nn.Conv2d)
            assert isinstance(norm, nn.BatchNorm2d)
            layer[0], layer[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
