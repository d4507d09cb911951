"""A layer from outside keeps an order of the sites, and builds it ahead of time."""

import gc
import weakref

import torch

import sparselight as sl


class RunningSum(sl.nn.Layer):
    """Sums the features from the last site to the first."""

    def __init__(self):
        super().__init__()
        self.orders = []

    def order(self, x):
        def make():
            order = x.coords[:, 1].argsort(descending=True)
            self.orders.append(weakref.ref(order))
            return order

        return x.cached("running sum", make)

    def plan_sites(self, x, follow):
        self.order(x)
        return x

    def forward(self, x):
        order = self.order(x)
        return x.with_features(x.features[order].cumsum(0)[order.argsort()])


def test_an_order_is_planned_once_for_each_set_of_sites_and_freed_with_it():
    layer = RunningSum()
    heads = sl.nn.Heads({"fine": layer, "coarse": sl.nn.Sequential(sl.nn.MaxPool(2, 2), layer)})
    network = sl.nn.Sequential(layer, sl.nn.ReLU(), heads)
    x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0, 4.0]]]))
    sl.plan(network, x)
    assert [len(order()) for order in layer.orders] == [3, 2]
    outputs = {name: y.features.flatten().tolist() for name, y in network(x).items()}
    assert outputs == {"fine": [17, 10, 4], "coarse": [11, 4]}
    assert len(layer.orders) == 2
    gc.disable()
    try:
        del x
        assert [order() for order in layer.orders] == [None, None]
    finally:
        gc.enable()
