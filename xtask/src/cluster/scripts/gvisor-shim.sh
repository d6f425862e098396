# Compiles the shim, in a folder that holds Go, the libraries and gVisor's source archive.
export GOROOT="$PWD/usr/lib/go-1.24" GOPATH="$PWD/usr/share/gocode" GOCACHE="$PWD/go-cache"
export GO111MODULE=off GOENV=off GOFLAGS= GOTOOLCHAIN=local CGO_ENABLED=0 GOGC=400
source=$GOPATH/src/gvisor.dev/gvisor
mkdir -p "$source"
tar -xf gvisor.tar -C "$source" --strip-components=1
cd "$source"

# As a whole, specutils imports gVisor's kernel. The shim needs only cri.go and one function.
mv runsc/specutils whole
mkdir runsc/specutils
cp whole/cri.go runsc/specutils/
{
    echo 'package specutils'
    echo 'import specs "github.com/opencontainers/runtime-spec/specs-go"'
    sed -n '/^func ChangeMountType(/,/^}/p' whole/*.go
} > runsc/specutils/mount.go

# Three of containerd's interfaces changed in 1.6. None has a part in stopping a container.
sed -i 's/\(CopyConsole(ctx, console,\)/\1 "",/' pkg/shim/proc/*.go
sed -i 's/\(CopyConsole(ctx context.Context, console console.Console,\)/\1 _,/' pkg/shim/runsc/*.go
sed -i -e 's/shim\.SetScore(/shim.AdjustOOMScore(/' -e '/^func (s \*service) StartShim(/c\
func (s *service) StartShim(ctx context.Context, start shim.StartOpts) (string, error) {\
id, containerdBinary, containerdAddress := start.ID, start.ContainerdBinary, start.Address' \
    pkg/shim/service.go

"$GOROOT/bin/go" build -gcflags=all=-dwarf=false -ldflags=-w -o "$OUT/containerd-shim-runsc-v1" ./shim
