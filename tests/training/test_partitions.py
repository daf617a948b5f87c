import torch

from bgnmt.training.partitions import Fragment, Partition, gather, scatter


def test_whole_tensors_go_into_their_fragments_and_come_back():
    cpu = torch.device("cpu")
    tensors = {"a": torch.tensor([[1.0, 2.0], [3.0, 4.0]]), "b": torch.tensor([5.0, 6.0])}
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    fragments = [Fragment("b", 0, 2, offset=0), Fragment("a", 0, 4, offset=3)]
    partition = Partition(torch.zeros(8), {}, shapes, [fragments])

    scatter([partition], lambda part: part.weights, tensors)
    assert partition.weights.tolist() == [5, 6, 0, 1, 2, 3, 4, 0]
    assert partition.squared_norms(partition.weights, cpu).tolist() == [30, 61]
    torch.testing.assert_close(gather([partition], lambda part: part.weights, cpu, cpu), tensors)
    assert gather([partition], lambda part: part.weights, cpu, None) == {}
