"""Tells arteries from veins: an artery runs beside a bronchus, a vein runs alone, and each keeps its kind outwards."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from hilum.chest.filters import erode, smooth
from hilum.chest.forest import Forest
from hilum.chest.skeleton import Skeleton, VoxelGraph, unit

P=dict(p=5,C=40,k=4,neg=0.6,und=1.0,loc=0.5,bes=1,R=5,lam=0.5,it=10,T=10,rr=5)

def classify(mask, blurred, lungs, airways: Skeleton, walls):
    graph = VoxelGraph.of(mask, airways.graph.geometry)
    bulk = smooth(mask.view(np.uint8) * np.uint8(255), 1.8).ravel()[graph.voxels] / 255
    calibre = np.clip((blurred.ravel()[graph.voxels] + 950) / 950, 0.05, 1) * (0.5 + bulk) / 1.5
    central = airways.points[airways.radii > 2.5]
    from_hilum = KDTree(central).query(graph.points)[0]
    edge = ~erode(lungs, 2).ravel()[graph.voxels]
    roots = edge & (from_hilum < 35) & (calibre > 0.7)
    cand=np.flatnonzero(roots)
    pr=KDTree(graph.points[cand]).query_pairs(P['rr'],output_type='ndarray')
    roots[cand[np.where(calibre[cand[pr[:,0]]]<calibre[cand[pr[:,1]]],pr[:,0],pr[:,1])]]=False
    pieces = graph.components()
    rooted = np.bincount(pieces, roots) > 0
    order = np.argsort(from_hilum - 30 * calibre)
    best = order[np.unique(pieces[order], return_index=True)[1]]
    roots[best[~rooted]] = True
    distances, paths = graph.shortest_paths(np.flatnonzero(roots), calibre ** -P["p"])
    reach = paths.best_path(np.ones(len(paths)))
    isaxis = paths.gather((reach >= 3+6*bulk) | (paths.parents < 0),np.logical_or)
    axis=np.flatnonzero(isaxis)
    onward = np.arange(len(paths))
    trunk = np.flatnonzero(paths.heaviest_children(reach) & (paths.parents >= 0))
    onward[paths.parents[trunk]] = trunk
    directions = unit(graph.points[onward[onward[onward[axis]]]] - graph.points[paths.ancestors(3)[axis]])
    points = graph.points[axis]
    radii = 0.8 + 2.6 * bulk[axis] ** 1.5
    number=np.cumsum(isaxis)-1
    tree=Forest(np.where(paths.parents[axis]<0,-1,number[paths.parents[axis]]))
    cal=calibre[axis]
    small = airways.radii < 4
    kd=KDTree(points)
    gap, nearest = kd.query(airways.points[small], k=40)
    gap = gap - airways.radii[small][:,None] - radii[nearest]
    parallel = np.abs(np.einsum("ni,nki->nk", airways.directions[small], directions[nearest]))
    fit = np.exp(-np.maximum(gap-1,0)/1.5) * np.clip((parallel - 0.7) / 0.25, 0, 1)*np.clip(cal[nearest]/.4,0,1)**2
    fit = fit**2/(np.sum(fit**2,axis=1,keepdims=True)+.1)
    beside=np.bincount(nearest.ravel(),fit.ravel(),len(axis))*2
    across = unit(np.cross(directions, np.eye(3)[np.abs(directions).argmin(axis=1)]))
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)[:, None, None]
    spokes = np.cos(angles) * across + np.sin(angles) * np.cross(directions, across)
    along = np.array([-3,-1.5, 0, 1.5,3])[:, None, None, None, None] * directions
    rr = (radii + np.array([1.0,2.0])[:,None])[:,None,:,None]
    idx = graph.geometry.to_index(points + rr * spokes + along)
    w = np.minimum(ndimage.map_coordinates(walls, np.moveaxis(idx, -1, 0), order=0),300).mean(axis=0).max(axis=(0,1))
    local = np.zeros(len(axis))
    bins = np.minimum((cal*12).astype(int),10)
    for b in np.unique(bins):
        k=bins==b; local[k]=(np.argsort(np.argsort(w[k]))+.5)/k.sum()*2-1
    weight = np.clip((cal - 0.15) / 0.3, 0, 1)
    cells=tuple(((points-points.min(axis=0))//5).astype(int).T)
    def around(v,sig=2.0):
        a=np.zeros(np.max(cells,axis=1)+1); np.add.at(a,cells,v); return ndimage.gaussian_filter(a,sig)[cells]
    def centred(v,w): return v-w*around(v)/(around(w)+1e-6)
    beside=centred(beside,np.clip((cal-.25)/.3,0,1)); local=centred(local*weight,weight)
    evidence=P['bes']*beside+P['loc']*local
    neck = cal / tree.gather(cal, np.maximum)
    coupling = P["C"] * neck ** P["k"] * np.clip(cal/.5,0,1)
    # rivals
    pairs=kd.query_pairs(P['R'],output_type='ndarray')
    depth=tree.spread(np.ones(len(tree)))
    a,b=pairs.T.copy()
    for _ in range(40):
        deeper=depth[a]>depth[b]; same=a==b
        a=np.where(deeper&~same,tree.upstream[a],a); b=np.where(~deeper&~same,tree.upstream[b],b)
    pairs=pairs[(a!=b)&(cal[pairs].min(axis=1)<.6)]
    deg=np.bincount(pairs.ravel(),minlength=len(axis))
    pw=1/np.sqrt(deg[pairs].prod(axis=1))
    from scipy import sparse
    from scipy.sparse.linalg import cg
    Rv=sparse.coo_array((pw,tuple(pairs.T)),shape=(len(axis),)*2).tocsr(); Rv=Rv+Rv.T
    # damped mean field
    x=np.zeros(len(axis))
    for it in range(int(P['it'])):
        bel=_beliefs(tree,evidence-P['lam']*(Rv@x),coupling)
        x=0.7*x+0.3*np.tanh(bel/P['T'])
    s_=np.sign(bel); 
    print('axis',len(axis),'opposite',(pw*(s_[pairs].prod(axis=1)<0)).sum()/pw.sum(),'bes',(s_*beside).sum()/np.abs(beside).sum(),'loc',(s_*local).sum()/np.abs(local).sum())
    heirs=paths.inherit(np.where(isaxis,number+1,0))-1
    return graph, bel[heirs], evidence, roots, locals()


def _beliefs(tree: Forest, evidence: np.ndarray, coupling: np.ndarray) -> np.ndarray:
    """Max-product belief propagation: log odds for each node, where a change of kind from its parent costs `coupling`."""
    beliefs = evidence.copy()
    for level in reversed(tree.levels):
        np.add.at(beliefs, tree.parents[level], np.clip(beliefs[level], -coupling[level], coupling[level]))
    for level in tree.levels:
        limit = coupling[level]
        beliefs[level] += np.clip(beliefs[tree.parents[level]] - np.clip(beliefs[level], -limit, limit), -limit, limit)
    return beliefs
