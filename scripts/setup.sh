# Set-up that the scripts share. Source it. Each step does nothing if its work is already done.
#
# MLIR_DIR names an installation of MLIR 22 (the folder that holds MLIRConfig.cmake). Without it,
# the distribution's packages are used.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
jobs=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
python=${PLUMB_PYTHON:-$root/build/venv/bin/python}

llvm_packages=(clang-22 llvm-22-dev libmlir-22-dev mlir-22-tools)
build_packages=(cmake ninja-build zlib1g-dev flatbuffers-compiler libflatbuffers-dev
  libprotobuf-c-dev protobuf-c-compiler libonnx-dev libvulkan-dev spirv-headers spirv-tools
  libspirv-cross-c-shared-dev)

announce() { printf '\n== %s\n' "$*" >&2; }

fail() {
  echo "$*" >&2
  exit 2
}

has() { command -v "$1" >/dev/null; }

is_installed() { [ "$(dpkg-query -W -f='${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; return; fi
  has sudo || fail "There is no sudo. As root, run: $*"
  sudo "$@"
}

apt_get() { as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >&2; }

# One unreachable source fails the update, but the others may well have what is needed.
update_package_lists() {
  [ -n "${lists_are_updated:-}" ] || apt_get update || true
  lists_are_updated=1
}

# Without apt, the tools and CMake say for themselves what is missing.
need_packages() {
  has apt-get || return 0
  local package missing=()
  for package; do is_installed "$package" || missing+=("$package"); done
  [ ${#missing[@]} -gt 0 ] || return 0
  announce "Installing ${missing[*]}"
  update_package_lists
  apt_get install -y --no-install-recommends "${missing[@]}"
}

explain_missing_llvm() {
  echo "Plumb needs LLVM and MLIR 22, which this system's packages do not include." >&2
  if [ "$(uname)" = Darwin ]; then
    cat >&2 <<'STEPS'
With Homebrew (untested):
  brew install llvm@22 cmake ninja flatbuffers protobuf-c onnx cmocka spirv-headers spirv-tools spirv-cross
  export MLIR_DIR="$(brew --prefix llvm@22)/lib/cmake/mlir"
STEPS
  elif has apt-get; then
    cat >&2 <<'STEPS'
Add the LLVM project's own package repository (untested):
  wget https://apt.llvm.org/llvm.sh
  sudo bash llvm.sh 22
STEPS
  else
    cat >&2 <<'STEPS'
Install CMake, Ninja, zlib, FlatBuffers, protobuf-c and ONNX's headers, and build it (untested):
  git clone --depth=1 --branch=release/22.x https://github.com/llvm/llvm-project
  cmake -S llvm-project/llvm -B llvm-build -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_INSTALL_PREFIX="$HOME/llvm-22" \
    -DLLVM_ENABLE_PROJECTS='clang;clang-tools-extra;mlir' -DLLVM_ENABLE_RUNTIMES=compiler-rt \
    -DLLVM_LINK_LLVM_DYLIB=ON -DLLVM_INSTALL_UTILS=ON
  ninja -C llvm-build install
  export MLIR_DIR="$HOME/llvm-22/lib/cmake/mlir"
STEPS
  fi
  fail "Then run this command again. MLIR_DIR may also name any other installation of MLIR 22."
}

# The arguments are further packages of LLVM's, which an installation at MLIR_DIR replaces too.
need_llvm() {
  if [ -n "${MLIR_DIR:-}" ]; then
    [ -f "$MLIR_DIR/MLIRConfig.cmake" ] || fail "MLIR_DIR=$MLIR_DIR holds no MLIRConfig.cmake."
    return
  fi
  has apt-get || explain_missing_llvm
  if ! is_installed libmlir-22-dev; then
    update_package_lists
    apt-cache show libmlir-22-dev >/dev/null 2>&1 || explain_missing_llvm
  fi
  need_packages "${llvm_packages[@]}" "$@"
}

# The path of one of LLVM's programs, from the installation that Plumb is built with if it has it.
llvm_tool() {
  command -v "${MLIR_DIR:+$MLIR_DIR/../../../bin/$1}" || command -v "$1-22" || command -v "$1" ||
    fail "$1, of LLVM 22, is not installed."
}

# Usage: configure FOLDER [-DNAME=VALUE...]. A folder keeps the generator and compilers that it was
# first given, since changing them would discard its work.
configure() {
  local folder=$root/$1 clang clang_cxx
  shift
  local settings=("-DPLUMB_PYTHON=$python" ${MLIR_DIR:+"-DMLIR_DIR=$MLIR_DIR"} "$@")
  if [ ! -f "$folder/CMakeCache.txt" ]; then
    clang=$(llvm_tool clang)
    clang_cxx=$(llvm_tool clang++)
    settings=(-GNinja "-DCMAKE_C_COMPILER=$clang" "-DCMAKE_CXX_COMPILER=$clang_cxx" "${settings[@]}")
  elif is_configured "$folder" "${settings[@]}"; then
    return
  fi
  cmake -S "$root" -B "$folder" --log-level=WARNING --no-warn-unused-cli "${settings[@]}" >&2
}

is_configured() {
  local folder=$1 setting cache
  shift
  [ -f "$folder/build.ninja" ] || [ -f "$folder/Makefile" ] || return 1
  cache=$(sed 's/^\([^:=]*\):[A-Z]*=/-D\1=/' "$folder/CMakeCache.txt")
  for setting; do grep -qxF -e "$setting" <<<"$cache" || return 1; done
}

# Usage: build FOLDER [TARGET]
build() { cmake --build "$root/$1" --parallel "$jobs" --target "${2:-all}" >&2; }

# Leaves the release tools in build/bin.
build_tools() {
  need_llvm
  need_packages "${build_packages[@]}"
  announce "Building"
  configure build
  build build plumb_installed
}

# Usage: build_sanitized [TARGET]. In build/sanitize, under ASan and UBSan, with the fuzzers.
build_sanitized() {
  configure build/sanitize -DPLUMB_WERROR=ON -DPLUMB_SANITIZE=address,undefined -DPLUMB_BUILD_FUZZERS=ON
  build build/sanitize "$@"
}

# Usage: build_runtime FOLDER TARGET [-DNAME=VALUE...]. A build without the compiler, in build/FOLDER.
build_runtime() {
  configure "build/$1" -DPLUMB_WERROR=ON -DPLUMB_BUILD_COMPILER=OFF "${@:3}"
  build "build/$1" "$2"
}

# Usage: cross_build SYSTEM. The runtime and plumb-run-module, by cmake/toolchains/SYSTEM.cmake.
cross_build() {
  case $1 in
    aarch64-linux) need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
    armv7-linux) need_packages gcc-arm-linux-gnueabihf libc6-dev-armhf-cross qemu-user ;;
    riscv64-linux) need_packages gcc-riscv64-linux-gnu libc6-dev-riscv64-cross qemu-user ;;
    x86_64-windows) need_packages gcc-mingw-w64-x86-64-win32 libz-mingw-w64-dev ;;
    aarch64-macos)
      need_llvm lld-22
      need_python tests/requirements-macos.txt
      local -x PLUMB_ZIGLANG
      PLUMB_ZIGLANG=$("$python" -c 'import ziglang; print(*ziglang.__path__)')
      ;;
  esac
  [ -f "$root/build/$1/build.ninja" ] || cmake -S "$root" -B "$root/build/$1" -GNinja \
    --log-level=WARNING --toolchain "$root/cmake/toolchains/$1.cmake" -DPLUMB_WERROR=ON >&2
  build "build/$1" plumb-run-module
  build "build/$1" plumb_runtime_shared
}

# Leaves the runtime for the web, with its ES module, in build/wasm32/web.
build_web() {
  need_llvm lld-22 libclang-rt-22-dev-wasm32
  need_packages cmake ninja-build wasi-libc
  [ -f "$root/build/wasm32/build.ninja" ] || cmake -S "$root" -B "$root/build/wasm32" -GNinja \
    --log-level=WARNING --toolchain "$root/cmake/toolchains/wasm32.cmake" -DPLUMB_WERROR=ON >&2
  build build/wasm32
}

# Puts Node, TypeScript and Biome on the PATH. Debian's Node predates relaxed SIMD and it has no
# Biome, so they come from conda-forge, unless they are installed already.
need_web_tools() {
  local prefix=$root/build/web-tools
  if [ ! -d "$prefix" ]; then
    if has node && has tsc && has biome; then return; fi
    has micromamba || fail "Install micromamba, or else Node 22, TypeScript 5.9 and Biome 2.4."
    announce "Installing Node, TypeScript and Biome"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
      'nodejs=26' 'typescript=5.9' 'biome=2.4' >&2 || { rm -rf "$prefix" && return 1; }
  fi
  export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH # tsc finds itself by the first.
}

# Debian's lavapipe and validation layer predate cooperative matrices, so the tests of those take
# conda-forge's. Without them they are skipped.
need_new_lavapipe() {
  [ ! -d "$root/build/lavapipe" ] && has micromamba || return 0
  announce "Installing a lavapipe with cooperative matrices"
  micromamba create --yes --quiet --prefix "$root/build/lavapipe" --override-channels \
    --channel conda-forge 'mesa-lavapipe=26.2' 'vulkan-validation-layers=1.4' >&2 ||
    rm -rf "$root/build/lavapipe"
}

# Usage: exec_with_torch ARGUMENT... Ends in a Python that has PyTorch and the package in build/python.
# uv gives it an environment of its own, since transformers needs older tokenizers than the tests do.
exec_with_torch() {
  build_tools
  need_packages python3-dev g++ # The second is for Inductor.
  need_python tests/bench/requirements.txt
  configure build -DPLUMB_BUILD_PYTHON=ON
  build build plumb_python
  cd "$root"
  export PYTHONPATH="$root/build/python" PLUMB_CACHE_DIR="$root/build/cache"
  exec "$python" -m uv run --quiet --isolated --no-project --python "$python" \
    --with-requirements tests/requirements-torch.txt python "$@"
}

# Installs a requirements file into build/venv, unless PLUMB_PYTHON names a Python that has it all.
# Further arguments are for pip.
need_python() {
  [ -z "${PLUMB_PYTHON:-}" ] || return 0
  local stamp
  stamp=$root/build/venv/installed-$(cat "$root/$1" "$root/tests/requirements.txt" | cksum | tr -d ' ')
  [ ! -f "$stamp" ] || return 0
  need_packages python3-venv
  announce "Installing the Python packages in $1"
  [ -x "$python" ] && "$python" -m pip --version >/dev/null || python3 -m venv "$root/build/venv"
  "$python" -m pip install --quiet --disable-pip-version-check -r "$root/$1" "${@:2}" >&2
  touch "$stamp"
}
