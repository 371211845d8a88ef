"""Describes the .proto files, by their stubs. `make check-stubs` holds the two together."""

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from orchestrator.protocol.generated import broker_pb2, enclave_pb2


def files():
    stubs = (enclave_pb2, broker_pb2)
    return [FileDescriptorProto.FromString(each.DESCRIPTOR.serialized_pb) for each in stubs]


def describe():
    surface = {}
    for file in files():
        surface |= _types(f"proto {file.package}", file.message_type, file.enum_type)
        for service in file.service:
            for rpc in service.method:
                takes = "stream " * rpc.client_streaming + _short(rpc.input_type)
                gives = "stream " * rpc.server_streaming + _short(rpc.output_type)
                name = f"proto {file.package}.{service.name}/{rpc.name}"
                surface[name] = f"rpc, takes {takes}, returns {gives}"
    return surface


def _types(scope, messages, enums):
    surface = {f"{scope}.{e.name}.{v.name}": f"value {v.number}" for e in enums for v in e.value}
    for message in messages:
        name = f"{scope}.{message.name}"
        surface |= {name: "message"} | _types(name, message.nested_type, message.enum_type)
        surface |= {f"{name}.{field.name}": _field(message, field) for field in message.field}
    return surface


def _field(message, field):
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    repeated = "repeated " * (field.label == field.LABEL_REPEATED)
    terms = f"field {field.number}, {repeated}{_short(field.type_name) or scalar}"
    if field.HasField("oneof_index"):
        terms += f", one of {message.oneof_decl[field.oneof_index].name}"
    return terms


def _short(type_name):
    return type_name.rpartition(".")[2]
