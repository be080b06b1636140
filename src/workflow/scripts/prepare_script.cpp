#include "workflow/scripts/prepare_script.h"

#include "base/error.h"
#include "base/process.h"
#include "io/shell.h"

namespace ingot {

namespace fs = std::filesystem;

void write_prepare_script(const fs::path& script, const fs::path& model, const std::vector<std::string>& selectors,
                          const DynamicDims& dims) {
  if (!model.empty() && !is_regular_file(model)) fail("--model: there is no file {}", model.string());
  std::string text = "#!/bin/sh\n# Exports a model into carved/, with a plugin's node at each match.\n";
  text += strformat("# Arguments: {} [more options of `ingot prepare`]\nset -eu\n",
                    model.empty() ? "MODEL.py" : "[MODEL.py]");
  text += strformat("ingot={}\nmodel={}\n", shell_quoted(executable_path().string()),
                    shell_quoted(model.empty() ? "" : absolute(model).string()));
  text += R"(case ${1:--} in -*) ;; *) model=$1 && shift ;; esac
exec "${INGOT:-$ingot}" prepare "${model:?pass the file that defines Model}" \
  --onnx-out carved/model.onnx --npz-out carved/inputs.npz --emit-kernelgen carved/kernelgen.sh \
)";
  for (const onnx::DynamicAxis& dim : dims) text += strformat("  --dynamic-dim={} \\\n", shell_quoted(to_option(dim)));
  for (const std::string& selector : selectors) text += strformat("  --plugin {} \\\n", shell_quoted(selector));
  write_script(script, text + "  \"$@\"\n");
}

}  // namespace ingot
