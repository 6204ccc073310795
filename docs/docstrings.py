"""A Griffe extension for the site. The estimators' docstrings are made at import."""

import inspect

import griffe

import gpusvm


class EstimatorDocstrings(griffe.Extension):
    """Replaces what the source says with what `help` says."""

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for name in gpusvm.__all__:
            cls = getattr(gpusvm, name)
            if not isinstance(cls, type):
                continue
            static = pkg[name].final_target
            static.docstring.value = inspect.getdoc(cls)
            for member in static.all_members.values():
                made = member.is_attribute and inspect.isroutine(getattr(cls, member.name, None))
                if made:  # A search's methods, which hand X to its best estimator
                    member.docstring = griffe.Docstring(inspect.getdoc(getattr(cls, member.name)))
